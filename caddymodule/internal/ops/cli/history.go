package cli

import (
	"github.com/spf13/cobra"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

func lowerLimitsCommand() *cobra.Command {
	var confirm bool
	cmd := online("lower-limits [--confirm]", "Lowers the store's retention and job_space to those of the node", func(s *session) error {
		answer, err := admin.LowerLimits.Call(s.ctx, s.client, admin.Lowering{Confirm: confirm}, s.progress(progressEvery), nil)
		if err != nil {
			return err
		}
		return show(s, answer, printLowered)
	})
	cmd.Flags().BoolVar(&confirm, "confirm", false, "Lower them; without this, only say what that would drop")
	return cmd
}

func printLowered(p *page, l admin.Lowered) {
	if l.Changes == "" {
		p.line("None of this node's limits is below the store's, so there is nothing to lower.")
		return
	}
	p.line("In this node's configuration %s.", l.Changes)
	if l.Done {
		p.line("The store's limits are lowered. That dropped %s.", l.Describe())
	} else {
		p.line("Lowering the store's limits will drop %s.\nNothing was changed. To lower them, repeat this with --confirm.", l.Describe())
	}
	if l.Warning != "" {
		p.line("warning: %s", l.Warning)
	}
}

func acceptLossCommand() *cobra.Command {
	return online("accept-loss", "Ends the warnings about usage events that are lost", func(s *session) error {
		return ask(s, admin.AcceptLoss, admin.None{}, func(p *page, a admin.Accepted) {
			for _, loss := range a.Losses {
				p.line("Accepted: %s.", loss)
			}
			if len(a.Losses) == 0 {
				p.line("No loss of usage events is waiting to be accepted.")
			}
		})
	})
}

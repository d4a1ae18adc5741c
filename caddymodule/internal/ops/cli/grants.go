package cli

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/spf13/cobra"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

// negativeAsFlag matches cobra's error for an argument such as -5, which it takes for an unknown flag.
var negativeAsFlag = regexp.MustCompile(` in -\d+$`)

// grantFlags are the flags of "grant". Its subcommands inherit them.
type grantFlags struct{ reason, id, expires string }

func grantCommand() *cobra.Command {
	flags := new(grantFlags)
	cmd := online("grant ACCOUNT N --reason R [--id ID] [--expires T|never]", "Gives an account more scans, for the present period or as prepaid credits", func(s *session) error {
		return flags.grant(s, s.args[0], s.args[1])
	})
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if negativeAsFlag.MatchString(err.Error()) {
			return errors.New(`the number of scans must not be negative; "grant revoke" takes a grant back`)
		}
		return err
	})
	cmd.PersistentFlags().StringVar(&flags.reason, "reason", "", "Why; it is kept in the usage event (required for a grant)")
	cmd.PersistentFlags().StringVar(&flags.id, "id", "", "For a grant: a name, such as an order's, that makes it safe to repeat")
	cmd.PersistentFlags().StringVar(&flags.expires, "expires", "",
		`For a grant: keep it across periods, until a time (2030-01-31T12:00:00Z), a date (its start, in UTC), a duration (365d) or "never"`)
	cmd.AddCommand(
		flags.subcommand("list ACCOUNT", "Lists an account's grants, with what is left of each", listGrants),
		flags.subcommand("revoke ACCOUNT ID [--reason R]", "Takes back the unused rest of a grant", flags.revoke),
	)
	return cmd
}

// subcommand makes a subcommand of "grant". An account may have the same name, as in
// "grant list 5 --reason R". No subcommand takes one argument and a reason, so that is a grant.
func (f *grantFlags) subcommand(use, short string, run func(*session) error) *cobra.Command {
	isGrant := func(cmd *cobra.Command, args []string) bool {
		return len(args) == 1 && cmd.Flags().Changed("reason") && new(decimal).Set(args[0]) == nil
	}
	cmd := online(use, short, func(s *session) error {
		switch {
		case isGrant(s.cmd, s.args):
			return f.grant(s, s.cmd.Name(), s.args[0])
		case s.cmd.Flags().Changed("id") || s.cmd.Flags().Changed("expires"):
			return fmt.Errorf("--id and --expires are for making a grant; the form is: %s", s.cmd.UseLine())
		}
		return run(s)
	})
	checkArgs := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if isGrant(cmd, args) {
			return nil
		}
		return checkArgs(cmd, args)
	}
	return cmd
}

func (f *grantFlags) grant(s *session, account, number string) error {
	var scans decimal
	if err := scans.Set(number); err != nil {
		return fmt.Errorf("the number of scans: %w", err)
	}
	if s.cmd.Flags().Changed("id") && f.id == "" {
		return errors.New("--id is empty, so a repeat would be granted again; give an id, or leave the flag out")
	}
	order := admin.GrantOrder{Account: quota.AccountID(account), Scans: quota.Scans(scans), Reason: quota.Reason(f.reason), ID: quota.GrantID(f.id)}
	if s.cmd.Flags().Changed("expires") {
		if err := setExpiry(&order, f.expires); err != nil {
			return err
		}
	}
	return ask(s, admin.Grant, order, printGrantResult)
}

// setExpiry leaves a duration to the node, so that a repeat of the command is the same order.
func setExpiry(order *admin.GrantOrder, text string) error {
	if lifetime, err := caddy.ParseDuration(text); err == nil {
		order.ExpiresIn = new(int64(lifetime / time.Second))
		return nil
	}
	if _, err := time.Parse(time.DateOnly, text); err == nil {
		text += "T00:00:00Z"
	}
	if order.Expires.UnmarshalText([]byte(text)) != nil {
		return errors.New(`--expires takes a time (2030-01-31T12:00:00Z) or a date (2030-01-31) up to the year 2200, a duration (365d, 12h), or "never"`)
	}
	return nil
}

// expiry writes when a grant ends, to the second.
func expiry(e quota.Expiry) string {
	if quota.Instant(e) == quota.Never {
		return e.String()
	}
	return moment(quota.Instant(e).Time())
}

func printGrantResult(p *page, r admin.GrantResult) {
	printAccount(p, r.Account)
	if r.Grant != nil {
		p.line("grant\t%s\nexpires\t%s", plain(r.Grant.ID), expiry(r.Grant.Expires))
	}
	if r.Repeated {
		p.line("This grant was made before: nothing was changed.")
	}
}

func listGrants(s *session) error {
	return ask(s, admin.ListGrants, admin.AccountName{Account: quota.AccountID(s.args[0])}, func(p *page, grants []admin.GrantRecord) {
		p.line("GRANT ID\tSTATE\tSCANS\tUSED\tLEFT\tCREATED\tEXPIRES\tREASON")
		for _, g := range grants {
			p.line("%s\t%s\t%d\t%d\t%d\t%s\t%s\t%s", plain(g.ID), g.State, g.Scans, g.Used, g.Remaining, moment(g.Created), expiry(g.Expires), plain(g.Reason))
		}
	})
}

func (f *grantFlags) revoke(s *session) error {
	order := admin.GrantRevocation{Account: quota.AccountID(s.args[0]), ID: quota.GrantID(s.args[1]), Reason: quota.Reason(f.reason)}
	return ask(s, admin.RevokeGrant, order, func(p *page, g admin.GrantRecord) {
		p.line("grant %s of account %s is revoked: %s taken back, %d used", plain(g.ID), plain(order.Account), words.Count(int(g.TakenBack), "scan"), g.Used)
	})
}

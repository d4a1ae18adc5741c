package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

// accountChange makes "account create" or "account set", with the flags that they share.
func accountChange(use, short string, route admin.Route[admin.AccountChange, admin.Account], cleared *[]string) *cobra.Command {
	var plan string
	var rate, scans decimal
	var suspended bool
	cmd := online(use, short, func(s *session) error {
		change := admin.AccountChange{
			Account: quota.AccountID(s.args[0]), Plan: given(s, "plan", quota.PlanName(plan)), Rate: given(s, "rate", int64(rate)),
			Scans: given(s, "scans", quota.Scans(scans)), Suspended: given(s, "suspended", suspended),
		}
		for _, setting := range *cleared {
			change.Clear = append(change.Clear, admin.Setting(setting))
		}
		return ask(s, route, change, printAccount)
	})
	cmd.Flags().StringVar(&plan, "plan", "", "A plan of the configuration")
	cmd.Flags().Var(&rate, "rate", "Requests per window, in place of the plan's")
	cmd.Flags().Var(&scans, "scans", "Included scans per period, in place of the plan's")
	cmd.Flags().BoolVar(&suspended, "suspended", false, "Refuse the account's requests; --suspended=false ends that")
	return cmd
}

func accountCreate() *cobra.Command {
	return accountChange("create ID --plan P [--rate N] [--scans N]", "Creates an account", admin.CreateAccount, new([]string))
}

func accountSet() *cobra.Command {
	var cleared []string
	cmd := accountChange("set ID [--plan P] [--rate N] [--scans N] [--suspended=BOOL] [--clear SETTING]",
		"Changes an account's plan or limits, or suspends it", admin.SetAccount, &cleared)
	cmd.Flags().StringSliceVar(&cleared, "clear", nil, "Drop the account's own rate or scans, or leave its plan to the outside identity")
	return cmd
}

func accountShow() *cobra.Command {
	return online("show ID", "Shows an account's limits and usage", func(s *session) error {
		return ask(s, admin.ShowAccount, admin.AccountName{Account: quota.AccountID(s.args[0])}, printAccount)
	})
}

func accountList() *cobra.Command {
	return online("list", "Lists all accounts with their usage", func(s *session) error {
		return ask(s, admin.ListAccounts, admin.None{}, func(p *page, accounts []admin.Account) {
			p.line("ACCOUNT\tPLAN\tUSED\tLIMIT\tSTATE")
			for _, a := range accounts {
				scans := limit(a.Limit)
				if a.Problem != "" {
					scans = "-"
				}
				p.line("%s\t%s\t%d\t%s\t%s", plain(a.ID), plain(a.Plan), a.Used, scans, accountState(a))
			}
		})
	})
}

// accountState says whether the account may send requests at all.
func accountState(a admin.Account) string {
	switch a.State {
	case standing.StateSuspended:
		return "suspended"
	case standing.StateNoPlan:
		return "no plan"
	}
	return "active"
}

func printAccount(p *page, a admin.Account) {
	own := func(setting admin.Setting) string {
		if slices.Contains(a.Overrides, setting) {
			return " (override)"
		}
		return ""
	}
	p.line("account\t%s\nplan\t%s\nstate\t%s", plain(a.ID), plain(a.Plan), accountState(a))
	if a.Created.IsZero() {
		p.line("record\tnone; the account is identified elsewhere")
	}
	if a.Problem != "" {
		p.line("problem\t%s\nused\t%d\noverage scans\t%d", a.Problem, a.Used, a.Overage)
		return
	}
	rate, period := limit(a.Rate), a.Period.String()
	if a.Rate != nil {
		rate += fmt.Sprintf(" per %g s", a.WindowSeconds)
	}
	if a.Trial {
		period = "trial, never resets"
	}
	p.line("rate\t%s%s\nperiod\t%s\nincluded\t%s%s", rate, own(admin.SettingRate), period, limit(a.Included), own(admin.SettingScans))
	if a.Limit != nil {
		p.line("granted\t%d\neffective limit\t%d", a.Granted, *a.Limit)
	}
	p.line("used\t%d\noverage scans\t%d\nin flight\t%d\nremaining\t%s", a.Used, a.Overage, a.InFlight, limit(a.Remaining))
}

package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

// accountChange makes "account create" or "account set", with the flags that they share.
func accountChange(use, short string, route admin.Route[admin.AccountChange, admin.Account], cleared *[]string) *cobra.Command {
	var plan, billingID, reason string
	var rate, scans, overage, concurrency, queue, cycleDay decimal
	var suspended bool
	cmd := online(use, short, func(s *session) error {
		change := admin.AccountChange{
			Account: quota.AccountID(s.args[0]), Plan: given(s, "plan", quota.PlanName(plan)), Rate: given(s, "rate", int64(rate)),
			Scans: given(s, "scans", quota.Scans(scans)), Overage: given(s, "overage", quota.Scans(overage)),
			Concurrency: given(s, "concurrency", int(concurrency)), Queue: given(s, "queue", int(queue)),
			CycleDay: given(s, "cycle-day", int(cycleDay)), BillingID: given(s, "billing-id", quota.BillingID(billingID)),
			Suspended: given(s, "suspended", suspended), Reason: quota.Reason(reason),
		}
		for _, setting := range *cleared {
			// A setting may be spelled as its flag is.
			change.Clear = append(change.Clear, admin.Setting(strings.ReplaceAll(setting, "-", "_")))
		}
		return ask(s, route, change, printAccount)
	})
	cmd.Flags().StringVar(&plan, "plan", "", "A plan of the configuration")
	cmd.Flags().Var(&rate, "rate", "Requests per window, in place of the plan's")
	cmd.Flags().Var(&scans, "scans", "Included scans per period, in place of the plan's")
	cmd.Flags().Var(&overage, "overage", "Scans that may be used beyond the included ones, in place of the plan's")
	cmd.Flags().Var(&concurrency, "concurrency", "Requests and jobs that run at once, in place of the plan's")
	cmd.Flags().Var(&queue, "queue", "How many more may wait, in place of the plan's")
	cmd.Flags().Var(&cycleDay, "cycle-day", "The day of the month on which periods start, from 1 to 31; a change lengthens the present period")
	cmd.Flags().StringVar(&billingID, "billing-id", "", "The account's customer in your billing system")
	cmd.Flags().BoolVar(&suspended, "suspended", false, "Refuse the account's requests; --suspended=false ends that")
	cmd.Flags().StringVar(&reason, "reason", "", "Why; it is kept in a usage event")
	return cmd
}

const settingFlags = "[--rate N] [--scans N] [--overage N] [--concurrency N] [--queue N] [--cycle-day N] [--billing-id ID]"

func accountCreate() *cobra.Command {
	return accountChange("create ID --plan P "+settingFlags, "Creates an account", admin.CreateAccount, new([]string))
}

func accountSet() *cobra.Command {
	var cleared []string
	cmd := accountChange("set ID [--plan P] "+settingFlags+" [--suspended=BOOL] [--clear SETTING] [--reason R]",
		"Changes an account's plan, limits or billing, or suspends it", admin.SetAccount, &cleared)
	cmd.Flags().StringSliceVar(&cleared, "clear", nil,
		"Drop the account's own rate, scans, overage, concurrency, queue, cycle-day or billing-id, or leave its plan to the outside identity")
	return cmd
}

func accountDelete() *cobra.Command {
	var yes bool
	cmd := online("delete ID --yes", "Deletes an account with its keys, settings, credits and jobs; its usage stays", func(s *session) error {
		if !yes {
			return errors.New(`this cannot be undone, so it needs --yes; "account set ID --suspended" stops an account and keeps it`)
		}
		return ask(s, admin.DeleteAccount, admin.AccountName{Account: quota.AccountID(s.args[0])}, printAccount)
	})
	cmd.Flags().BoolVar(&yes, "yes", false, "Confirm the deletion")
	return cmd
}

func accountShow() *cobra.Command {
	return online("show ID", "Shows an account's limits and usage", func(s *session) error {
		return ask(s, admin.ShowAccount, admin.AccountName{Account: quota.AccountID(s.args[0])}, printAccount)
	})
}

func accountList() *cobra.Command {
	return online("list", "Lists all accounts with their usage", func(s *session) error {
		each := func(row func(admin.Account) error) error {
			return admin.ListAccounts.Call(s.ctx, s.client, admin.None{}, row)
		}
		return showList(s, each, "ACCOUNT\tPLAN\tUSED\tLIMIT\tSTATE\tCREDITS\tPERIOD", accountRow)
	})
}

// accountRow returns the cells of an account in the list, with tabs between them.
func accountRow(a admin.Account) string {
	scans := limit(a.Limit)
	if a.Problem != "" {
		scans = "-"
	}
	credits, period := fmt.Sprint(a.Credits), periodBounds(a)
	if isFromOlderNode(a) {
		credits, period = "-", "-"
	}
	return fmt.Sprintf("%s\t%s\t%d\t%s\t%s\t%s\t%s", plain(a.ID), plain(a.Plan), a.Used, scans, accountState(a), credits, period)
}

// isFromOlderNode reports whether an earlier release has described the account. It sends no
// bounds of the period, credits, overage or concurrency, and their zeros must not be taken for figures.
func isFromOlderNode(a admin.Account) bool { return a.PeriodStart.IsZero() }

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

// periodBounds gives the days on which the present period and the next one start.
func periodBounds(a admin.Account) string {
	if a.Trial {
		return "trial"
	}
	return a.PeriodStart.Format(time.DateOnly) + " to " + a.PeriodEnd.Format(time.DateOnly)
}

func printDeleted(p *page, a admin.Account) {
	p.line("account\t%s\nstate\tdeleted\ndeleted\t%s", plain(a.ID), moment(a.Deleted))
	if a.Problem != "" {
		p.line("problem\t%s", a.Problem)
	}
	p.line(`Its usage stays in "statement".`)
}

func printAccount(p *page, a admin.Account) {
	if a.State == standing.StateDeleted {
		printDeleted(p, a)
		return
	}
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
	if a.BillingID != "" {
		p.line("billing id\t%s", plain(a.BillingID))
	}
	if a.CycleDay > 1 {
		p.line("cycle day\t%d", a.CycleDay)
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
	if isFromOlderNode(a) {
		return
	}
	if a.Limit != nil {
		p.line("credits\t%d\noverage allowed\t%d%s", a.Credits, a.OverageAllowed, own(admin.SettingOverage))
	}
	if a.Concurrency != nil {
		p.line("concurrency\t%d%s", *a.Concurrency, own(admin.SettingConcurrency))
	}
	if a.Concurrency != nil || own(admin.SettingQueue) != "" {
		p.line("queue\t%d%s", a.Queue, own(admin.SettingQueue))
	}
	if !a.Trial {
		p.line("period start\t%s\nperiod end\t%s", moment(a.PeriodStart), moment(a.PeriodEnd))
	}
}

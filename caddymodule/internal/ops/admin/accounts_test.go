package admin

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func period(name, start, end string) string {
	return fmt.Sprintf(`"period":%q,"period_start":"%sT00:00:00Z","period_end":"%sT00:00:00Z"`, name, start, end)
}

func TestAChangeOfCycleDayLengthensThePresentPeriod(t *testing.T) {
	t.Parallel()
	r := startRig(t, "2027-02")
	r.post("account/create", `{"account":"late","plan":"starter","cycle_day":31}`, period("2027-01", "2027-01-31", "2027-02-28"))
	r.post("account/create", `{"account":"acme","plan":"starter"}`, `"cycle_day":1`, period("2027-02", "2027-02-01", "2027-03-01"))
	r.post("account/set", `{"account":"acme","cycle_day":15}`, `"cycle_day":15`, period("2027-02", "2027-02-01", "2027-03-15"))
	r.advanceTo("2027-03-15")
	r.post("account/list", `{}`, period("2027-03", "2027-03-15", "2027-04-15"), period("2027-02", "2027-02-28", "2027-03-31"))
	r.post("account/set", `{"account":"acme","clear":["cycle_day"]}`, `"cycle_day":1,`, period("2027-03", "2027-03-15", "2027-05-01"))
}

func TestAnAccountWithoutBillingLeavesNothingInTheLedger(t *testing.T) {
	t.Parallel()
	r := startRig(t, "2027-02")
	r.post("account/create", `{"account":"acme","plan":"starter","overage":5}`, `"overage":5`)
	r.post("account/set", `{"account":"acme","suspended":true}`, `"suspended":true`)
	r.post("import", "account,plan,cycle_day,billing_id\nother,starter,1,\n", `"new_accounts":1`, `"billing_changes":0`)
	if known := r.service.Ledger.Accounts(); len(known) > 0 || r.service.Ledger.LastEvent() != 0 {
		t.Errorf("the ledger has %d events, and the accounts %q", r.service.Ledger.LastEvent(), known)
	}
}

func TestOnlyTheFirstCreationOfAnIDChangesAnything(t *testing.T) {
	t.Parallel()
	r := startRig(t, "2027-02")
	errs := make([]error, 20)
	var creations sync.WaitGroup
	for i := range errs {
		creations.Go(func() {
			change := AccountChange{Account: "acme", Plan: new(quota.PlanName("starter")), CycleDay: new(i + 2), BillingID: new(quota.BillingID(fmt.Sprint("cus_", i)))}
			_, errs[i] = r.service.createAccount(t.Context(), change)
		})
	}
	creations.Wait()
	winner := slices.Index(errs, nil)
	for i, err := range errs {
		if i != winner && !errors.Is(err, directory.ErrExists) && !errors.Is(err, directory.ErrReserved) {
			t.Errorf("creation %d: %v", i, err)
		}
	}
	r.post("account/show", `{"account":"acme"}`, fmt.Sprintf(`"billing_id":"cus_%d","cycle_day":%d,`, winner, winner+2))
}

func TestAnImportsUsageGoesToEachAccountsOwnPeriod(t *testing.T) {
	t.Parallel()
	const file = "account,plan,used,cycle_day,billing_id\nearly,starter,1,5,cus_E\nlate,starter,2,20,\nplain,starter,3,,\nold,starter,4,20,\n"
	r := startRig(t, "2027-02")
	r.advanceTo("2027-02-10")
	r.post("account/create", `{"account":"old","plan":"starter","billing_id":"cus_O"}`, "cus_O")
	events := r.service.Ledger.LastEvent()
	r.post("import/dry-run", file, `"cycle_day":5,"billing_id":"cus_E","period":"2027-02"`, `"cycle_day":20,"period":"2027-01"`, `"cycle_day":20,"period":"2027-02"`)
	if r.service.Ledger.LastEvent() != events {
		t.Error("the dry run has made events")
	}
	r.post("import", file, `"billing_changes":3`, `"balances_set":4`)
	r.expectImported("early", "2027-02", 1)
	r.expectImported("late", "2027-01", 2)
	r.expectImported("plain", "2027-02", 3)
	r.expectImported("old", "2027-02", 4)
	r.post("account/show", `{"account":"old"}`, "cus_O", period("2027-02", "2027-02-01", "2027-03-20"))
	r.post("import", file, `"unchanged":4`)

	// The calendar month is the same, and one account's period is not.
	r.advanceTo("2027-02-20")
	r.post("import", file, "nothing was imported", `the file of 2027-01`, `account \"late\"`)
	r.expectImported("late", "2027-02", 0)
}

func TestAGrantWithALifetimeIsRepeatedAndExpires(t *testing.T) {
	t.Parallel()
	const order = `{"account":"acme","scans":500,"reason":"pack","id":"A-17","expires_in_seconds":%d}`
	const day = 24 * 60 * 60
	r := startRig(t, "2027-02")
	r.post("account/create", `{"account":"acme","plan":"starter"}`, `"credits":0`)
	r.post("grant", fmt.Sprintf(order, 40*day), `"credits":500`, `"repeated":false`)
	r.post("grant", `{"account":"acme","scans":7,"reason":"goodwill","id":"B"}`, `"credits":507`, `"prepaid":false,"expires":"2027-03-01T00:00:00Z"`)
	r.advanceTo("2027-03-02")
	r.post("grant", fmt.Sprintf(order, 40*day), `"credits":500`, `"repeated":true`)
	r.post("grant", fmt.Sprintf(order, 41*day), "other values")
	r.advanceTo("2027-03-14")
	r.post("grant", fmt.Sprintf(order, 40*day), `"credits":0`, `"repeated":true`)
	r.post("grant/list", `{"account":"acme"}`, `"id":"A-17","state":"expired"`, `"id":"B","state":"expired"`)
	r.post("grant/revoke", `{"account":"acme","id":"A-17"}`, "expired at 2027-03-13")

	for range quota.MaxPrepaidGrants - 1 {
		command := &quota.Grant{Account: "acme", Terms: r.service.Plans.Set["starter"].Terms, Scans: 1, Expires: quota.Never}
		r.service.Ledger.Submit(command, ledger.Options{})
	}
	r.post("grant", `{"account":"acme","scans":1,"reason":"r","expires":"never"}`, `"credits":1000`)
	r.post("grant", `{"account":"acme","scans":1,"reason":"r","expires":"never"}`, "1000 prepaid grants")
}

func TestADeletionThatWasCutShortIsFinishedByWhateverComesNext(t *testing.T) {
	t.Parallel()
	r := startRig(t, "2027-02")
	errCrash := errors.New("the node has died")
	nextSteps := map[string]func(id, file string){
		"delete": func(id, _ string) {
			r.post("account/delete", fmt.Sprintf(`{"account":%q}`, id), `"standing":"deleted"`)
		},
		"create": func(id, _ string) {
			r.post("account/create", fmt.Sprintf(`{"account":%q,"plan":"trial"}`, id), `"overrides":[]`, `"used":40`)
		},
		"import": func(_, file string) {
			r.post("import", file, `"recreated_accounts":1`, `"new_keys":0,"revoked_keys":2`)
		},
	}
	for next, finish := range nextSteps {
		// The node dies before it erases the first key, the second key, and the record.
		for steps := range 3 {
			id := quota.AccountID(fmt.Sprint(next, steps))
			secrets := []directory.Secret{directory.NewSecret(), directory.NewSecret()}
			file := fmt.Sprintf("account,plan,used,key\n%[1]s,trial,40,%[2]s\n%[1]s,trial,40,%[3]s\n", id, string(secrets[0]), string(secrets[1]))
			r.post("import", file, `"new_keys":2`)
			r.post("account/set", fmt.Sprintf(`{"account":%q,"rate":9}`, id), `"rate":9`)
			r.must(r.service.orderDone(&quota.Delete{Account: id, Terms: r.service.standingOf(id, nil).Terms}, ""))
			var asked atomic.Int64
			err := r.service.Directory.RemoveAccounts(t.Context(), []quota.AccountID{id}, func(quota.AccountID) (bool, error) {
				if asked.Add(1) > int64(steps) {
					return false, errCrash
				}
				return true, nil
			})
			if !errors.Is(err, errCrash) {
				t.Fatalf("%s: got %v", id, err)
			}
			r.post("account/show", fmt.Sprintf(`{"account":%q}`, id), `"standing":"deleted"`, "cut short")

			finish(string(id), file)
			// A removal that comes late takes nothing from the new account.
			r.must(r.service.removeRecords(t.Context(), id))
			record, err := r.service.Directory.Account(id, directory.Soon())
			if err != nil || (record == nil) != (next == "delete") || record != nil && record.Rate != nil {
				t.Errorf("%s has the record %+v, %v", id, record, err)
			}
			for _, secret := range secrets {
				if _, err := r.service.Directory.Resolve(directory.Credential{Key: secret}, directory.Soon()); !errors.Is(err, directory.ErrUnauthorized) {
					t.Errorf("a key of %s got %v", id, err)
				}
			}
		}
	}
}

func TestWhoChangedAnAccountAndWhyIsInItsEvents(t *testing.T) {
	t.Parallel()
	r := startRig(t, "2027-02")
	ctx := WithActor(t.Context(), "ann")
	r.post("account/create", `{"account":"acme","plan":"starter"}`, "starter")
	r.post("account/set", `{"account":"acme","suspended":true,"reason":"unpaid"}`, `"suspended":true`)
	_, err := SetAccount.Run(r.service, ctx, AccountChange{Account: "acme", Suspended: new(false), Rate: new(int64(5)), Clear: []Setting{SettingScans}})
	r.must(err)
	_, err = SetAccount.Run(r.service, ctx, AccountChange{Account: "acme", BillingID: new(quota.BillingID("cus_A"))})
	r.must(err)
	_, err = Grant.Run(r.service, ctx, GrantOrder{Account: "acme", Scans: 5, Reason: "pack", ID: "A"})
	r.must(err)
	_, err = RevokeGrant.Run(r.service, ctx, GrantRevocation{Account: "acme", ID: "A", Reason: "chargeback"})
	r.must(err)
	_, err = DeleteAccount.Run(r.service, ctx, AccountName{Account: "acme"})
	r.must(err)
	var got []string
	for _, e := range r.service.Ledger.Unpublished() {
		got = append(got, fmt.Sprintf("%s|%s|%s", e.Change, e.Reason, e.By))
	}
	want := []string{"suspended|unpaid|", "rate 5, scans cleared, resumed||ann", "billing id cus_A||ann", "|pack|ann", "|chargeback|ann", "||ann"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWhatAnOlderNodeCannotReadIsRefusedWhileItRuns(t *testing.T) {
	t.Parallel()
	const refusal = "nothing was done: this needs version 4 of the ledger, and version 3 is active; upgrade or stop node old"
	r := startRig(t, "2027-02", quota.Entry{Open: 1, Reads: 3, Node: "old"})
	r.post("account/create", `{"account":"acme","plan":"starter"}`, `"plan":"starter"`)
	for _, member := range []string{`"overage":1`, `"concurrency":1`, `"queue":0`, `"cycle_day":2`, `"billing_id":"cus_A"`, `"reason":"r"`} {
		r.post("account/set", `{"account":"acme","rate":1,`+member+`}`, refusal)
		r.post("account/create", `{"account":"new","plan":"starter",`+member+`}`, refusal)
	}
	r.post("grant", `{"account":"acme","scans":1,"reason":"r","id":"A"}`, refusal)
	r.post("grant", `{"account":"acme","scans":1,"reason":"r","expires":"never"}`, refusal)
	r.post("grant/revoke", `{"account":"acme","id":"A"}`, refusal)
	r.post("account/delete", `{"account":"acme"}`, refusal)
	r.post("import", "account,plan,billing_id\nnew,starter,cus_A\n", refusal)
	r.post("events", `{}`, "this needs version 4 of the ledger")
	r.post("account/show", `{"account":"new"}`, "there is no account")
	r.post("account/show", `{"account":"acme"}`, `"overrides":[]`, `"granted":0`)

	ctx := WithActor(t.Context(), "shop")
	_, err := SetAccount.Run(r.service, ctx, AccountChange{Account: "acme", Suspended: new(true)})
	r.must(err)
	granted, err := Grant.Run(r.service, ctx, GrantOrder{Account: "acme", Scans: 5, Reason: "r"})
	if err != nil || granted.Granted != 5 || granted.Grant != nil {
		t.Errorf("a plain grant: got %+v, %v", granted, err)
	}
}

func TestANewAccountInheritsNothingOfACreationThatWasCutShort(t *testing.T) {
	t.Parallel()
	r := startRig(t, "2027-02")
	for _, id := range []quota.AccountID{"created", "imported"} {
		r.must(r.service.orderDone(&quota.SetAccount{Account: id, Terms: &quota.Terms{}, Create: true, CycleDay: 15, BillingID: new(quota.BillingID("cus_A"))}, ""))
	}
	r.post("account/create", `{"account":"created","plan":"starter"}`, `"cycle_day":1,`)
	r.post("import", "account,plan,used\nimported,starter,3\n", `"new_accounts":1`)
	r.expectImported("imported", "2027-02", 3)
	for _, id := range []quota.AccountID{"created", "imported"} {
		if profile := r.service.Ledger.Profile(id); isLeftOver(profile) {
			t.Errorf("%s has %+v", id, profile)
		}
	}
}

package billing

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// sold is a January with every kind of entry, and a February that takes back one of its grants.
func sold(t *testing.T) *history {
	h := newHistory(t, "2027-01-10")
	h.do(quota.Done, &quota.Import{Account: "acme", Terms: starter, Scans: 3})
	h.prepay("acme", starter, "short", 4, "2027-01-20")
	h.prepay("acme", starter, "long", 20, "never")
	h.do(quota.Done, &quota.Grant{Account: "acme", Terms: starter, ID: "sorry", Scans: 2, Reason: "an angry call"})
	h.chargeKey("acme", "web", starter, 6)
	refund := h.chargeKey("acme", "app", starter, 10)
	h.charge("acme", starter, 1)
	refund.By = "ann"
	h.do(quota.Done, refund)
	h.chargeKey("acme", "app", starter, 8)
	h.goTo("2027-02-03")
	h.do(quota.Done, &quota.Revoke{Account: "acme", Terms: starter, Grant: "long", Reason: "chargeback", By: "=bob"})
	return h
}

func TestGrantsAndWhatTheyPaidFor(t *testing.T) {
	h := sold(t)
	lines, keys, entries := h.statement("2027-01")
	wantColumns(t, lines, "scans,included_scans,overage_scans,granted,credit_scans", "18,18,0,26,8")
	wantColumns(t, keys, "key_id,scans,credit_scans,granted,imported,refunded", "app,8,7,0,0,10", "web,6,0,0,0,0", ",4,1,26,3,0")
	wantColumns(t, entries, "kind,scans,granted,credit_scans,key_id,paid_by,grant_id,expires_at,by",
		"imported,3,0,0,,,,,",
		"granted,0,4,0,,,short,2027-01-20T00:00:00Z,shop",
		"granted,0,20,0,,,long,never,shop",
		"granted,0,2,0,,,sorry,,",
		"charged,6,0,0,web,,,,",
		"charged,10,0,9,app,short=4 long=3,,,",
		"charged,1,0,1,,long=1,,,",
		"refunded,-10,0,-9,app,short=-4 long=-3,,,ann",
		"charged,8,0,7,app,short=4 long=1,,,")

	lines, _, entries = h.statement("2027-02")
	wantColumns(t, lines, "scans,granted", "0,-18")
	wantColumns(t, entries, "kind,granted,grant_id,reason,by", "revoked,-18,long,chargeback,'=bob")
	h.wantAudit(0, "agrees agrees", "")
	h.wantAudit(h.month("2027-02"), "agrees", "")
}

func TestTheAuditNoticesEachNewFigureThatIsOff(t *testing.T) {
	inEvents := func(text, to string) func(*history) { return func(h *history) { h.rewrite(text, to) } }
	inLedger := func(change func(*quota.Extract)) func(*history) {
		return func(h *history) { h.onExtract = func(_ quota.AccountID, x *quota.Extract) { change(x) } }
	}
	const january = "differs agrees"
	for name, c := range map[string]struct {
		change               func(*history)
		findings, difference string
	}{
		"credits":               {inEvents(`"credit_scans":9`, `"credit_scans":8`), january, "7 paid by grants"},
		"prepaid scans":         {inLedger(func(x *quota.Extract) { x.Books[0].Prepaid++ }), january, "7 paid by prepaid grants"},
		"a revocation":          {inEvents(`"granted":-18`, `"granted":-17`), "differs differs", "17 taken back"},
		"the grant that paid":   {inEvents(`"grant_id":"long","scans":1`, `"grant_id":"short","scans":1`), january, `grant "long" of account "acme"`},
		"an expiry":             {inEvents("2027-01-20T", "2027-01-21T"), january, "expiry 2027-01-21"},
		"what a grant has left": {inLedger(func(x *quota.Extract) { x.Grants[0].Left++ }), january, "1 left"},
		"a missing record":      {inLedger(func(x *quota.Extract) { x.Grants = nil }), january, "the ledger has no such grant"},
		"a key in the events":   {inEvents(`"key_id":"web"`, `"key_id":"app"`), january, `key "web" of account "acme" in 2027-01: the ledger has 6 used, the events 0 used`},
		"a key's overage":       {inLedger(func(x *quota.Extract) { x.Books[0].Keys[0].Overage++ }), january, `key "app"`},
		"a missing key":         {inLedger(func(x *quota.Extract) { x.Books[0].Keys = nil }), january, `key "app" of account "acme" in 2027-01: the ledger has 0 used`},
		"a link":                {inEvents(`"previous":3`, `"previous":2`), "agrees agrees", `"previous" in event 4`},
		"the chain's head":      {inLedger(func(x *quota.Extract) { x.LastEvent-- }), "agrees agrees", "number 9 in the ledger, and 10 in the events"},
	} {
		t.Run(name, func(t *testing.T) {
			h := sold(t)
			c.change(h)
			h.wantAudit(0, c.findings, c.difference)
		})
	}
}

func TestTheDetailProvesItsCreditsToo(t *testing.T) {
	h := sold(t)
	h.rewrite(`"credit_scans":9`, `"credit_scans":8`)
	if _, err := collect(h, Entries, "2027-01"); !errors.Is(err, ErrIncomplete) {
		t.Errorf("got %v", err)
	}
}

func TestAStoreThatWasUpgradedInMidPeriod(t *testing.T) {
	h := newHistoryAt(t, "2027-01-10", 3)
	h.do(quota.Done, &quota.Grant{Account: "acme", Terms: starter, Scans: 5, Reason: "goodwill"})
	early := h.chargeKey("acme", "web", starter, 2)
	h.chargeKey("acme", "web", starter, 10)
	h.reads = quota.Newest
	h.goTo("2027-01-20")
	h.chargeKey("acme", "web", starter, 4)
	h.do(quota.Done, early)
	_, keys, _ := h.statement("2027-01")
	wantColumns(t, keys, "key_id,scans,granted,refunded", "web,4,0,0", ",10,5,2")
	h.wantAudit(0, "agrees", "")
}

func TestKeysOfABookThatTheLedgerHasDropped(t *testing.T) {
	h := sold(t)
	h.do(quota.Done, &quota.Note{Account: "acme", Terms: open, Change: "plan open"})
	forms := func() (all []string) {
		for _, month := range []string{"2027-01", "2027-02"} {
			lines, keys, _ := h.statement(month)
			all = append(all, columns(lines, strings.Join(Line{}.Header(), ","))...)
			all = append(all, columns(keys, strings.Join(KeyLine{}.Header(), ","))...)
		}
		return all
	}
	before := forms()
	for month := 2; month < 2+quota.MonthsKept; month++ {
		h.goTo(fmt.Sprintf("%d-%02d-15", 2027+month/12, 1+month%12))
		h.charge("acme", starter, 1)
	}
	if first := h.state.Books("acme")[0].Month; first != h.month("2027-03") {
		t.Fatalf("the ledger still has %s", first)
	}
	if after := forms(); fmt.Sprint(after) != fmt.Sprint(before) {
		t.Errorf("from the events: %q, and from the ledger: %q", after, before)
	}
}

func TestKeysPastTheBooksLimitAreInTheRowForTheRest(t *testing.T) {
	for most, limits := range map[int]quota.KeyLimits{quota.MaxOutsideKeyBooks: {Outside: true}, quota.MaxKeyBooks: {}} {
		h := newHistory(t, "2027-01-10")
		charge := func(i int, limits quota.KeyLimits) {
			h.settle(h.admitAs(quota.Admit{Account: "acme", Terms: open, KeyID: quota.KeyID(fmt.Sprint("key", i)), KeyLimits: limits}), 1)
		}
		for i := range most + 2 {
			charge(i, limits)
		}
		if !limits.Outside { // a key that is given a limit is counted from then on
			charge(most, quota.KeyLimits{Capped: true, Scans: 5})
			most++
		}
		keys, err := collect(h, KeyLines, "2027-01")
		if err != nil || len(keys) != most+1 {
			t.Fatalf("got %d rows (%v), want %d", len(keys), err, most+1)
		}
		wantColumns(t, keys[most:], "key_id,scans", ",2")
		h.wantAudit(0, "agrees", "")
	}
}

// wantView checks the kind, scans, reason and by of a view's CSV, and returns that CSV.
func (h *history) wantView(v View, entries string) string {
	h.t.Helper()
	var out bytes.Buffer
	writeErr := v.WriteCSV(h.t.Context(), &out, h.source())
	rows, readErr := csv.NewReader(strings.NewReader(out.String())).ReadAll()
	if err := errors.Join(writeErr, readErr); err != nil {
		h.t.Fatal(err)
	}
	var got []string
	for _, row := range rows[1:] {
		got = append(got, strings.Fields(strings.Join([]string{row[8], row[2], row[12], row[len(row)-1]}, " "))...)
	}
	if strings.Join(got, " ") != entries {
		h.t.Errorf("%+v has the entries %q, want %q", v, strings.Join(got, " "), entries)
	}
	return out.String()
}

func TestACustomerSeesOnlyWhatIsTheirs(t *testing.T) {
	h := sold(t)
	v := View{Scope: events.Scope{Account: "acme"}, Month: h.month("2027-01")}
	whole := h.wantView(v, "imported 3 granted 0 granted 0 granted 0 charged 6 charged 10 charged 1 refunded -10 disputed charged 8")
	v.Keys = []quota.KeyID{"app", ""}
	part := h.wantView(v, "charged 10 refunded -10 disputed charged 8")
	if !strings.Contains(whole, "=") || strings.Contains(part, "=") {
		t.Errorf("only the whole account's CSV should name the grants that paid:\n%s\n%s", whole, part)
	}
	v.Keys = []quota.KeyID{}
	h.wantView(v, "")

	v.Account = ""
	err := v.WriteCSV(t.Context(), new(bytes.Buffer), h.source())
	if !errors.Is(err, errNoAccount) {
		t.Errorf("a view without an account was not refused: %v", err)
	}
}

func TestADeletedAccountStaysInStatementsAndOutOfItsSuccessorsView(t *testing.T) {
	h := sold(t)
	h.prepay("acme", starter, "pack", 9, "never")
	earlier := h.chargeKey("acme", "web", starter, 12)
	h.do(quota.Done, &quota.Delete{Account: "acme", Terms: starter})
	h.wantStatement("2027-02", "acme,starter,12,12,0,2027-02,false,-16,0,0,10")
	h.wantAudit(0, "agrees agrees", "")

	h.do(quota.Done, &quota.SetAccount{Account: "acme", Terms: starter, Create: true})
	h.prepay("acme", starter, "pack", 5, "never")
	h.chargeKey("acme", "new", starter, 1)
	h.do(quota.Done, earlier)
	h.wantStatement("2027-02", "acme,starter,1,1,0,2027-02,false,-11,0,12,10")
	h.wantAudit(0, "agrees agrees", "")

	successor := events.Scope{Account: "acme", Since: h.state.Profile("acme").DeletedAt}
	h.wantView(View{Scope: successor, Month: h.month("2027-01")}, "")
	h.wantView(View{Scope: successor, Month: h.month("2027-02")}, "granted 0 charged 1")
}

func TestUsersTextStaysTextInEveryColumn(t *testing.T) {
	h := newHistory(t, "2027-01-10")
	terms := &quota.Terms{Plan: "=plan"}
	h.do(quota.Done, &quota.Grant{Account: "=a<b", Terms: terms, ID: "=id", Scans: 1, Reason: "=why", Expires: quota.Never, By: "=who"})
	h.settle(h.admitAs(quota.Admit{Account: "=a<b", Terms: terms, KeyID: "=key", ClientID: "=own"}), 1)
	var out bytes.Buffer
	q := Query{Month: h.month("2027-01"), Account: "=a<b"}
	err := errors.Join(WriteStatement(t.Context(), &out, h.source(), q, KeyLines), WriteStatement(t.Context(), &out, h.source(), q, Entries))
	if text := out.String(); err != nil || strings.Count(text, "'=") != 15 || strings.Contains(text, ",=") || strings.Contains(text, "\n=") {
		t.Errorf("got %v and\n%s", err, text)
	}
}

func TestWhatAHoldUsesOfARevokedGrantCountsAsGranted(t *testing.T) {
	for _, expires := range []quota.Instant{0, quota.Never} {
		h, prepaid := newHistory(t, "2027-01-10"), &quota.Terms{Plan: "prepaid"}
		h.do(quota.Done, &quota.Grant{Account: "acme", Terms: prepaid, ID: "pack", Scans: 5, Expires: expires})
		hold := h.admitAs(quota.Admit{Account: "acme", Terms: prepaid, KeyID: "web"})
		h.do(quota.Done, &quota.Revoke{Account: "acme", Terms: prepaid, Grant: "pack"})
		refund := h.settle(hold, 1)
		lines, _, _ := h.statement("2027-01")
		wantColumns(t, lines, "scans,granted,credit_scans", "1,1,1")
		h.wantAudit(0, "agrees", "")
		h.do(quota.Done, refund)
		h.statement("2027-01")
		h.wantAudit(0, "agrees", "")
	}
}

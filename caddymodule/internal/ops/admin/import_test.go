package admin

import (
	"fmt"
	"strings"
	"testing"
)

func TestAnEarlierMonthsFileIsRefusedUnlessTheMonthIsNamed(t *testing.T) {
	const january, february = "ann,trial,2\nacme,starter,40\n", "ann,trial,2\nacme,starter,7\n"
	r := startRig(t, "2027-01")
	r.expect("import", "acme,starter,30\nidle,starter,0\n", `"balances_set":1`)
	r.expect("import", january, `"balances_set":2`)

	r.advanceTo("2027-02-01")
	for _, route := range []string{"import", "import/dry-run"} {
		r.expect(route, january, "nothing was imported", "the file of 2027-01", "--month 2027-02")
		r.expect(route+"?month=2027-01", january, "nothing was imported", "2027-02")
	}
	r.expectImported("acme", "2027-02", 0)

	// None of these can add January's usage to February.
	r.expect("import", "acme,starter,\n", `"unchanged":1`)
	r.expect("import", "ann,trial,3\nidle,starter,5\nnewcomer,starter,5\n", `"balances_set":3`)

	r.expect("import?month=2027-02", february, `"balances_set":2`)
	r.expect("import", february, `"unchanged":2`)
	r.expect("import", january, "nothing was imported")
	r.expectImported("acme", "2027-01", 40)
	r.expectImported("acme", "2027-02", 7)

	r.advanceTo("2027-06-01")
	r.expect("import", february, "the file of 2027-02", "--month 2027-06")
}

func TestAnImportStopsWhenItsMonthEnds(t *testing.T) {
	r := startRig(t, "2027-01")
	p, err := planImport(t.Context(), r.service, strings.NewReader("account,plan,used\nacme,starter,40\n"), ImportOptions{}, false, func(int, int) {})
	r.must(err)
	r.advanceTo("2027-02-01")
	if err := p.setBalances(t.Context(), p.those((*plannedAccount).setsBalance)); err == nil || !strings.Contains(err.Error(), "2027-01 ended") {
		t.Errorf("got %v", err)
	}
	r.expectImported("acme", "2027-02", 0)
}

func TestAnImportGivesAnIDThatWasDeletedNoNewAllowance(t *testing.T) {
	t.Parallel()
	r := startRig(t, "2027-02")
	r.expect("import", "ann,trial,100\nacme,starter,90\n", `"balances_set":2`)
	r.advanceTo("2027-02-10")
	for _, id := range []string{"ann", "acme"} {
		r.post("account/delete", fmt.Sprintf(`{"account":%q}`, id), `"standing":"deleted"`)
	}
	r.post("account/create", `{"account":"acme","plan":"starter"}`, `"used":90`)
	for range 2 {
		r.expect("import", "ann,trial,0\nacme,starter,5\n", `"balances_set":0`, `"balances_kept":2`)
	}
	r.post("account/show", `{"account":"ann"}`, `"used":100`, `"standing":"exhausted"`)
	r.expect("import", "acme,starter,95\n", `"balances_set":1`, `"balances_kept":0`)
	r.expectImported("acme", "2027-02", 95)

	// A later period is the new account's alone. A trial has no later one.
	r.advanceTo("2027-03-01")
	r.expect("import?month=2027-03", "acme,starter,50\n", `"balances_set":1`)
	r.expect("import?month=2027-03", "acme,starter,5\nann,trial,0\n", `"balances_set":1`, `"balances_kept":1`)
	r.expectImported("acme", "2027-03", 5)
}

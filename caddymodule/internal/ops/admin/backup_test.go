package admin

import (
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestABackupThatARunningNodeCannotReadIsNotRestored(t *testing.T) {
	t.Parallel()
	older := quota.Entry{Open: 1, Reads: 3, Node: "old"}
	backUp := func(others ...quota.Entry) string {
		r := startRig(t, "2027-02", others...)
		r.post("account/create", `{"account":"acme","plan":"starter"}`, "starter")
		var file strings.Builder
		r.must(r.service.backupParts().Take(t.Context(), &file, false))
		return file.String()
	}
	tooNew, readable := backUp(), backUp(older)

	r := startRig(t, "2027-02", older)
	r.post("restore", tooNew, "nothing was changed: this needs version 4 of the ledger, and version 3 is active; upgrade or stop node old")
	if list := strings.TrimSpace(r.post("account/list", `{}`)); list != "[]" {
		t.Errorf("the store is filled or blocked: %s", list)
	}
	r.post("restore", readable, `"accounts":1`)
	r.post("account/show", `{"account":"acme"}`, `"plan":"starter"`)
}

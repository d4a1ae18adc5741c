package upgrade

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// sales is what a store's writer noted of three accounts that use what version 4 added: a
// subscriber with a billing cycle, a buyer of prepaid credits with a limited key, and a deleted one.
type sales struct {
	Prefix     string // of the accounts' ids
	Period     string // the subscriber's, such as 2027-01
	RotatedKey string // the successor of the buyer's key
	Cursor     string // of the last event before the deletion
}

func (s sales) subscriber() string { return s.Prefix + "-subscriber" }
func (s sales) buyer() string      { return s.Prefix + "-buyer" }
func (s sales) leaver() string     { return s.Prefix + "-leaver" }

func keyOf(account string) string { return "sample-key-of-" + account }

func keyID(key string) string { return fmt.Sprintf("key_%.8x", sha256.Sum256([]byte(key))) }

func command(n *rig.Node, format string, args ...any) string {
	return n.Run(strings.Fields(fmt.Sprintf(format, args...))...)
}

func lastCursor(n *rig.Node) (cursor string) {
	for line := range strings.Lines(n.Run("events")) {
		cursor = gjson.Get(line, "cursor").String()
	}
	return cursor
}

// exportTo reloads a node with an export of CloudEvents to the handler.
func exportTo(t *testing.T, n *rig.Node, receiver http.HandlerFunc) {
	config := n.Config
	config.App += "\nexport cloudevents http://" + rig.Serve(t, receiver)
	rig.Must(t, n.Reload(config))
	rig.Eventually(t, patience, "the export has begun", func() bool { return strings.Contains(n.Run("export", "status"), "cloudevents") })
}

// refuseAll leaves all usage unsent.
func refuseAll(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) }

func (w *writer) sell(prefix string) sales {
	s := sales{Prefix: prefix}
	scan := func(key string, pages int) string {
		answer := w.Post(key, fmt.Sprint("/extract?pages=", pages))
		rig.Equal(w.t, "the status of a scan", answer.Status, http.StatusOK)
		return answer.Header.Get("X-Request-ID")
	}
	accounts := filepath.Join(w.Dir, "customers.csv")
	rig.Must(w.t, os.WriteFile(accounts, fmt.Appendf(nil, "account,plan,key,cycle_day,billing_id\n%s,monthly,%s,14,cus_1\n%s,prepaid,%s,,\n%s,large,%s,,\n",
		s.subscriber(), keyOf(s.subscriber()), s.buyer(), keyOf(s.buyer()), s.leaver(), keyOf(s.leaver())), 0o600))
	w.Run("import", accounts)

	command(w.Node, "account set %s --overage 5 --reason contract", s.subscriber())
	s.Period = gjson.Get(command(w.Node, "receipt %s --json", scan(keyOf(s.subscriber()), 12)), "period").String()

	command(w.Node, "grant %s 500 --id order-1 --expires never --reason pack", s.buyer())
	command(w.Node, "grant %s 50 --id order-2 --expires never --reason pack", s.buyer())
	command(w.Node, "grant revoke %s order-2 --reason chargeback", s.buyer())
	command(w.Node, "key set %s --scans 9", keyID(keyOf(s.buyer())))
	scan(keyOf(s.buyer()), 3)
	s.RotatedKey = strings.TrimSpace(command(w.Node, "key rotate %s --overlap 0", keyID(keyOf(s.buyer()))))
	scan(s.RotatedKey, 4)

	scan(keyOf(s.leaver()), 8)
	s.Cursor = lastCursor(w.Node)
	command(w.Node, "account delete %s --yes", s.leaver())
	return s
}

// wantKept checks that all that sell did is still in force.
func (s sales) wantKept(t *testing.T, n *rig.Node) {
	t.Helper()
	want := func(output, path, want string) {
		t.Helper()
		rig.Equal(t, s.Prefix+": "+path, gjson.Get(output, path).Raw, want)
	}
	want(command(n, "account show %s --json", s.subscriber()), "[cycle_day,billing_id,overage]", `[14,"cus_1",5]`)
	statement := command(n, "statement --month %s --account %s --by key --json", s.Period, s.subscriber())
	want(statement, "#.[key_id,scans,overage_scans,period_start]", fmt.Sprintf(`[[%q,12,2,"%s-14T00:00:00Z"]]`, keyID(keyOf(s.subscriber())), s.Period))

	rig.Contains(t, "a repeated grant", command(n, "grant %s 500 --id order-1 --expires never --reason pack", s.buyer()), "nothing was changed")
	want(command(n, "grant list %s --json", s.buyer()), "#.[id,state,remaining]", `[["order-1","active",493],["order-2","revoked",0]]`)
	rig.Equal(t, "the key that was rotated", n.Get(keyOf(s.buyer()), "/v1/quota").Status, http.StatusUnauthorized)
	want(string(n.Get(s.RotatedKey, "/v1/quota").Body), "data.[used,remaining,key.scans]", `[7,2,9]`)

	rig.Equal(t, "the deleted account's key", n.Get(keyOf(s.leaver()), "/v1/quota").Status, http.StatusUnauthorized)
	next, _, _ := strings.Cut(n.Run("events", "--after", s.Cursor), "\n")
	want(next, "event.[type,subject]", fmt.Sprintf(`["scanmeter.deleted",%q]`, s.leaver()))
	command(n, "account create %s --plan large", s.leaver())
	rig.Equal(t, "the trial's usage under the id of the deleted account", n.Used(n.Key(s.leaver())), 8)
}

// wantExported checks that the export goes on from where it stood, so that a receiver gets each of the sales' scans.
func wantExported(t *testing.T, n *rig.Node, all []sales, restored bool) {
	t.Helper()
	var mu sync.Mutex
	received := map[string]gjson.Result{} // by id, since a batch may come twice
	exportTo(t, n, func(_ http.ResponseWriter, r *http.Request) {
		batch, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		for _, event := range gjson.ParseBytes(batch).Array() {
			received[event.Get("id").String()] = event
		}
	})
	if restored {
		rig.Contains(t, "the export", n.Run("export", "status"), "paused")
		n.Run("export", "resume", "cloudevents")
	}
	scansOf := func(account string) (scans int64) {
		mu.Lock()
		defer mu.Unlock()
		for _, event := range received {
			if event.Get("subject").String() == account {
				scans += event.Get("data.scans").Int()
			}
		}
		return scans
	}
	for _, s := range all {
		rig.Eventually(t, patience, "the receiver has the scans of "+s.Prefix, func() bool {
			// What may have arrived more than a day ago is listed for the operator, so an older sample has such items.
			if n.Metric("scanmeter_export_listed") > 0 {
				n.Run("export", "retry", "cloudevents", "--all")
			}
			return scansOf(s.subscriber()) == 12 && scansOf(s.buyer()) == 7 && scansOf(s.leaver()) == 8
		})
	}
}

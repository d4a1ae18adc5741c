package export

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
	"github.com/scanmeter/scanmeter/integration/stripetest"
)

func TestMain(m *testing.M) { rig.Main(m, 8) }

const plans = "plan monthly {\nscans 10\noverage 100000\n}\nplan trial {\nscans 5 once\n}\nplan prepaid {\nscans 0\n}\n"

// shop is a backend and a stand-in for Stripe.
type shop struct {
	*stripetest.Server
	t                *testing.T
	address, backend string
}

func newShop(t *testing.T) *shop {
	t.Parallel()
	stripe := stripetest.New(t, time.Now)
	return &shop{Server: stripe, t: t, address: rig.Serve(t, stripe), backend: rig.NewBackend(t).Address}
}

// stripe is the export, with its key in a variable of the environment, and any further options.
func (s *shop) stripe(variable string, options ...string) string {
	return fmt.Sprintf("export stripe {\nkey {env.%s}\nevent_name %s\nurl http://%s\n%s\n}\n", variable, stripetest.EventName, s.address, strings.Join(options, "\n"))
}

const (
	wrongKey = "sk_live_n0tTheR1ghtOne"
	token    = "om_t0kenOfTheRece1ver"
)

func (s *shop) config(exports string) rig.Config {
	return rig.Config{
		Global: "debug", App: plans + exports, Handler: "cost `json(\"pages\")`", Backend: s.backend,
		Env: []string{"STRIPE_KEY=" + stripetest.Key, "WRONG_KEY=" + wrongKey, "TOKEN=" + token},
	}
}

// customer creates an account whose billing id is "cus_" and its name, and returns a key.
func customer(n *rig.Node, name, plan string) string {
	n.Run("account", "create", name, "--plan", plan, "--billing-id", "cus_"+name)
	return n.Key(name)
}

// charge returns the request's id.
func charge(t *testing.T, n *rig.Node, key string, scans int) string {
	t.Helper()
	answer := n.Post(key, fmt.Sprint("/extract?pages=", scans))
	rig.Equal(t, "the status of a scan", answer.Status, http.StatusOK)
	return answer.Header.Get("X-Request-ID")
}

type status struct {
	Name, State, Node, Error string
	Unread                   int `json:"unread_events"`
	Waiting, Listed          int
}

type unsent struct {
	Item, Scans    int
	Reason, Detail string
	BillingID      string `json:"billing_id"`
}

// drain waits until every export has sent or listed all that has happened.
func drain(t *testing.T, n *rig.Node) {
	t.Helper()
	rig.Eventually(t, 2*time.Minute, "the exports have caught up", func() bool {
		behind := func(e status) bool { return e.Unread+e.Waiting > 0 }
		// The metric is asked first, since that starts no process.
		return n.Metric("scanmeter_export_lag_seconds") == 0 && !slices.ContainsFunc(rig.RunJSON[[]status](n, "export", "status"), behind)
	})
}

func awaitMetric(t *testing.T, n *rig.Node, name string, least float64) {
	t.Helper()
	rig.Eventually(t, time.Minute, fmt.Sprint(name, " reaches ", least), func() bool { return n.Metric("scanmeter_"+name) >= least })
}

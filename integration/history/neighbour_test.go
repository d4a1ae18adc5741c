package history

import (
	"flag"
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

var neighbourCharges = flag.Int("neighbour", 2_000_000, "how many charges the neighbour makes in BenchmarkAQuietAccount")

// quietRequests is how many requests the quiet account makes.
const quietRequests = 10

// ownBackend is a site that answers by itself, which makes charges faster than a proxy does.
const ownBackend = `route {
	scanmeter {
		endpoint dashboard /usage
	}
	header Content-Type application/json
	respond "{\"success\": true}"
}`

// quietAccount is the account "acme" on a node of its own.
type quietAccount struct {
	*rig.Node
	key string
}

// neighbour returns an account whose events go to the same subject as those of acme.
func neighbour() string {
	subject := func(account string) uint32 { return crc32.ChecksumIEEE([]byte(account)) % 16 }
	for i := 0; ; i++ {
		if account := fmt.Sprint("neighbour-", i); subject(account) == subject("acme") {
			return account
		}
	}
}

// startQuiet spreads the account's requests, "order-0" and so on, evenly among a neighbour's charges.
func startQuiet(t testing.TB, store string, charges int) quietAccount {
	n := rig.Start(t, rig.Config{App: "plan open {\npoll_rate 1000000\n}", Store: store, Site: ownBackend})
	key, busy := n.Account("acme", "open"), n.Account(neighbour(), "open")
	for i := range quietRequests {
		answer := n.Do(rig.Request{Key: key, Header: http.Header{"X-Request-Id": {fmt.Sprint("order-", i)}}})
		rig.Equal(t, "a success", answer.Status, http.StatusOK)
		rig.Parallel(charges/quietRequests, 128, func(int) { n.Post(busy, "/extract") })
	}
	awaitPublished(t, n)
	rig.Equal(t, "the neighbour's charges", n.Used(busy), int64(charges/quietRequests*quietRequests))
	return quietAccount{Node: n, key: key}
}

func (q quietAccount) restart() {
	q.Stop()
	q.Start()
}

func (q quietAccount) wantReceipt(t testing.TB, id string, status int) {
	body := fmt.Appendf(nil, `{"account": "acme", "id": %q}`, id)
	answer, err := q.AdminSend(rig.Request{Path: "/scanmeter/receipt", Body: body})
	rig.Must(t, err)
	rig.Equal(t, "the receipt of "+id, answer.Status, status)
}

// quietSearches are the ways in which an operator or a customer looks for the account's requests.
var quietSearches = []struct {
	name string
	run  func(testing.TB, quietAccount)
}{
	{"command", func(t testing.TB, q quietAccount) {
		rig.Contains(t, "the receipt", q.Run("receipt", "order-0", "--account", "acme"), "charged")
	}},
	{"hit", func(t testing.TB, q quietAccount) { q.wantReceipt(t, "order-0", http.StatusOK) }},
	{"miss", func(t testing.TB, q quietAccount) { q.wantReceipt(t, "unknown", http.StatusNotFound) }},
	{"dashboard page", func(t testing.TB, q quietAccount) {
		page := q.Do(rig.Request{Key: q.key, Path: "/usage?view=requests", Body: []byte("{}")})
		rig.Equal(t, "requests on the page", strings.Count(string(page.Body), `"order-`), quietRequests)
	}},
}

func TestAQuietAccountFindsItsRequestsBeforeAndAfterARestart(t *testing.T) {
	t.Parallel()
	q := startQuiet(t, "", 200)
	for _, search := range quietSearches {
		search.run(t, q)
	}
	q.restart()
	for _, search := range quietSearches {
		search.run(t, q)
	}
}

// BenchmarkAQuietAccount reports how many times as long each search takes beside a busy neighbour, as the ratio of two medians.
// Give it -benchtime 10x, since it restarts the nodes for each first search.
func BenchmarkAQuietAccount(b *testing.B) {
	b.Run("embedded", func(b *testing.B) {
		compareQuiet(b, startQuiet(b, "", 0), startQuiet(b, "", *neighbourCharges))
	})
	b.Run("external", func(b *testing.B) {
		idle, busy := rig.StartNATS(b, 1), rig.StartNATS(b, 1)
		compareQuiet(b, startQuiet(b, idle.Store(), 0), startQuiet(b, busy.Store(), *neighbourCharges))
	})
}

func compareQuiet(b *testing.B, alone, beside quietAccount) {
	compare := func(when string, prepare func(quietAccount)) {
		for _, search := range quietSearches {
			b.Run(search.name+when, func(b *testing.B) {
				var times [2][]float64
				for b.Loop() {
					for i, q := range []quietAccount{alone, beside} {
						prepare(q)
						begun := time.Now()
						search.run(b, q)
						times[i] = append(times[i], time.Since(begun).Seconds()*1000)
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(median(times[0]), "ms-alone")
				b.ReportMetric(median(times[1]), "ms-beside")
				b.ReportMetric(median(times[1])/median(times[0]), "ratio")
			})
		}
	}
	compare("", func(quietAccount) {})
	compare(", first after a restart", quietAccount.restart)
	compare(", later after a restart", func(quietAccount) {})
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

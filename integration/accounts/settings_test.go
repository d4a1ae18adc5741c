package accounts

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestAnAccountsOwnCycleAndLimits(t *testing.T) {
	n, backend := start(t)
	// The day is two weeks away, so that the period cannot turn during the test. It is never the default of 1, which is not shown.
	day := max(2, (time.Now().UTC().Day()+13)%28+1)
	run(n, fmt.Sprintf("account create acme --plan starter --cycle-day %d --billing-id cus_A --overage 1", day))
	key := n.Key("acme")
	ends := rig.RunJSON[struct {
		End time.Time `json:"period_end"`
	}](n, "account", "show", "acme").End
	rig.Equal(t, "the day on which the period ends", ends.Day(), day)
	rig.Contains(t, "the list", run(n, "account list"), " to "+ends.Format(time.DateOnly))

	charge(t, n, key, "3")
	exhausted := wantStatus(t, "a request past the overage", n.Post(key, "/extract"), http.StatusTooManyRequests)
	seconds, err := strconv.Atoi(exhausted.Header.Get("Retry-After"))
	rig.Must(t, err)
	rig.Equal(t, "Retry-After counts to the period's end", (time.Duration(seconds)*time.Second-time.Until(ends)).Abs() < time.Hour, true)

	before := n.Run("account", "show", "acme", "--json")
	refused(t, n, "account create acme --plan open --cycle-day 30 --billing-id cus_B", "exists already")
	rig.Equal(t, "the account after a second creation", n.Run("account", "show", "acme", "--json"), before)

	rig.Contains(t, "the account", run(n, "account set acme --overage 10 --concurrency 1 --queue 0"),
		"billing id cus_A", fmt.Sprint("cycle day ", day), "overage allowed 10 (override)", "concurrency 1 (override)", "queue 0 (override)")
	held := make(chan *rig.Response)
	go func() { held <- n.Post(key, "/extract?hold=first") }()
	rig.Eventually(t, patience, "the first request runs", func() bool { return backend.Running() == 1 })
	rig.Equal(t, "a second request", n.Post(key, "/extract").Code(), "queue_full")
	cleared := run(n, "account set acme --clear concurrency,queue,billing-id")
	rig.Equal(t, "what was cleared is shown", strings.Contains(cleared, "concurrency") || strings.Contains(cleared, "billing"), false)
	charge(t, n, key, "1")
	backend.Release("first")
	wantStatus(t, "the first request", <-held, http.StatusOK)
	rig.Contains(t, "the account", run(n, "account set acme --clear overage"), "effective limit 2 ")

	run(n, "account set acme --cycle-day 31 --overage 1000000000000 --concurrency 10000 --queue 10000 --billing-id "+strings.Repeat("x", 255))
	for line, cause := range map[string]string{
		"--cycle-day 0":                            "from 1 to 31",
		"--cycle-day 32":                           "from 1 to 31",
		"--overage 1000000000001":                  "from 0 to",
		"--overage 1 --plan open":                  "overage needs scans",
		"--concurrency 0":                          "suspend it",
		"--concurrency 10001":                      "from 1 to 10000",
		"--queue 10001":                            "from 0 to 10000",
		"--billing-id=":                            "clear billing_id",
		"--billing-id " + strings.Repeat("x", 256): "1 to 255 bytes",
		"--cycle-day 2 --clear cycle-day":          "both set and cleared",
		"--reason r":                               "nothing to set",
	} {
		refused(t, n, "account set acme "+line, cause)
	}
	wantSoundBooks(t, n)
}

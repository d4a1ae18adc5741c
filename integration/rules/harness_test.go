package rules

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// soon bounds the wait for what takes a second at most on an idle machine.
const soon = 30 * time.Second

// perPage is a handler with a job route, which charges a scan for each page.
const perPage = "jobs /edits\ncost `json(\"pages\")`\n"

// site is one node and its backend.
type site struct {
	*rig.Node
	backend *rig.Backend
}

func start(t *testing.T, config rig.Config) site {
	t.Helper()
	backend := rig.NewBackend(t)
	config.Backend = backend.Address
	return site{rig.Start(t, config), backend}
}

// customer is an account's client.
type customer struct {
	site
	t       *testing.T
	id, key string
	header  http.Header // sent with every request
}

func (s site) customer(t *testing.T, id, plan string) *customer {
	t.Helper()
	return &customer{site: s, t: t, id: id, key: s.Account(id, plan)}
}

func (c *customer) post(path string) *rig.Response {
	return c.Do(rig.Request{Path: path, Key: c.key, Header: c.header})
}

func (c *customer) get(path string) *rig.Response {
	return c.Do(rig.Request{Method: http.MethodGet, Path: path, Key: c.key, Header: c.header})
}

// postLater starts a request, and returns the function that waits for its answer.
func (c *customer) postLater(path string) (await func() *rig.Response) {
	answer := make(chan *rig.Response, 1)
	go func() { answer <- c.post(path) }()
	return func() *rig.Response { return <-answer }
}

// uploadDuring posts a JSON body that arrives only after change has run. The
// route must be one that reads the body before it takes a hold.
func (c *customer) uploadDuring(path string, change func()) *rig.Response {
	c.t.Helper()
	body, upload := io.Pipe()
	reading := make(chan struct{})
	ctx := httptrace.WithClientTrace(c.t.Context(), &httptrace.ClientTrace{Got100Continue: func() { close(reading) }})
	header := http.Header{"Expect": {"100-continue"}, "Content-Type": {"application/json"}}
	answer := make(chan *rig.Response, 1)
	go func() {
		answer <- c.Do(rig.Request{Path: path, Key: c.key, Header: header, Stream: body, Context: ctx})
	}()
	select {
	case <-reading:
	case early := <-answer:
		c.t.Fatalf("answered before the body was read: %d %s", early.Status, early.Body)
	}
	change()
	_, err := io.WriteString(upload, "{}")
	rig.Must(c.t, errors.Join(err, upload.Close()))
	return <-answer
}

// expect checks an answer's status, and its error code if it is one of ours.
func (c *customer) expect(answer *rig.Response, status int, code string) {
	c.t.Helper()
	if answer.Status != status || answer.Code() != code {
		c.t.Errorf("got %d %.300s, want %d %s", answer.Status, answer.Body, status, code)
	}
}

// submit queues count jobs with the given query, and returns the paths of their statuses.
func (c *customer) submit(count int, query string) (jobs []string) {
	c.t.Helper()
	for range count {
		answer := c.post("/edits?" + query)
		if answer.Status != http.StatusAccepted {
			c.t.Fatalf("submitting a job: %d %s", answer.Status, answer.Body)
		}
		jobs = append(jobs, answer.Header.Get("Location"))
	}
	return jobs
}

// expectJobs checks the status of each job, and for a failed one its code too.
func (c *customer) expectJobs(want string, jobs ...string) {
	c.t.Helper()
	for _, job := range jobs {
		answer := c.get(job)
		got := answer.JSON("status").String()
		if code := answer.Code(); code != "" {
			got += " " + code
		}
		rig.Equal(c.t, "job "+job, got, want)
	}
}

func (c *customer) awaitRunning(count int64) {
	c.t.Helper()
	rig.Eventually(c.t, soon, fmt.Sprint("the backend's calls are ", count), func() bool { return c.backend.Running() == count })
}

// awaitHeld waits until the account holds the given scans. It asks as the operator,
// since a request of the customer's would itself tell the ledger of a new plan.
func (c *customer) awaitHeld(scans int64) {
	c.t.Helper()
	rig.Eventually(c.t, soon, fmt.Sprint("the scans held are ", scans), func() bool {
		return c.ShowAccount(c.t, c.id).JSON("in_flight").Int() == scans
	})
}

// awaitNoHolds waits until no account of the site holds scans, on a trial or on a monthly plan.
func (c *customer) awaitNoHolds() {
	c.t.Helper()
	rig.Eventually(c.t, soon, "all holds have ended", func() bool {
		return gjson.Get(c.Run("status", "--json"), "holds").Raw == "0"
	})
}

// statementLine is the columns of a statement that these tests read.
type statementLine struct {
	Plan    string `json:"plan"`
	Scans   int    `json:"scans"`
	Overage int    `json:"overage_scans"`
	Trial   bool   `json:"trial"`
}

// expectStatement checks that the account's scans of this month are all on the given line.
func (c *customer) expectStatement(want statementLine) {
	c.t.Helper()
	var got statementLine
	for _, line := range rig.RunJSON[[]statementLine](c.Node, "statement", "--account", c.id, "--month", time.Now().UTC().Format("2006-01")) {
		if line.Trial == want.Trial {
			got = line
		} else {
			rig.Equal(c.t, "the scans of the other line", line.Scans, 0)
		}
	}
	rig.Equal(c.t, "the statement", got, want)
	c.Run("audit")
}

func (c *customer) importFile(content string) {
	c.t.Helper()
	path := filepath.Join(rig.Dir(c.t), "accounts.csv")
	rig.Must(c.t, os.WriteFile(path, []byte(content), 0o600))
	c.Run("import", path)
}

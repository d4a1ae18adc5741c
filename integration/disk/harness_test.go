package disk

import (
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// recoverWithin is how soon a node must serve again once its trouble is over.
const recoverWithin = 15 * time.Second

var caddy = flag.String("caddy", "", "test this binary")

func TestMain(m *testing.M) { rig.Main(m, 12) }

// site is a node with one account, and the count of the successes that the account was given.
type site struct {
	*rig.Node
	t         *testing.T
	backend   *rig.Backend
	key       string
	delivered int64
}

// start starts a node with a job route. Its backend answers /large?bytes=N with a success of that size.
func start(t *testing.T, store string, env ...string) *site {
	t.Helper()
	backend := rig.NewBackend(t)
	backend.HandleFunc("/large", func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Query().Get("bytes"))
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"success": true, "text": "`+strings.Repeat("x", size)+`"}`)
	})
	n := rig.Start(t, rig.Config{
		Store: store, Env: env, Binary: *caddy, Backend: backend.Address,
		App: "plan open {\nrate 10000000\npoll_rate 10000000\nscans 10000000\n}", Handler: "meter /extract\nmeter /large\njobs /jobs",
	})
	return &site{Node: n, t: t, backend: backend, key: n.Account("acme", "open")}
}

// extract sends one request, and counts it if it is delivered.
func (s *site) extract(path string) int {
	s.t.Helper()
	answer := s.Post(s.key, path)
	if answer.Status == http.StatusOK {
		s.delivered++
	}
	return answer.Status
}

// burst has some successes delivered.
func (s *site) burst(count int) {
	s.t.Helper()
	for range count {
		rig.Equal(s.t, "status", s.extract("/extract"), http.StatusOK)
	}
}

// job submits an upload, and returns the answer.
func (s *site) job(size int) *rig.Response {
	s.t.Helper()
	return s.Do(rig.Request{Key: s.key, Path: "/jobs", Body: make([]byte, size), Header: http.Header{"Content-Type": {"application/octet-stream"}}})
}

// runJob has one job succeed.
func (s *site) runJob() {
	s.t.Helper()
	accepted := s.job(100)
	rig.Equal(s.t, "a job's status", accepted.Status, http.StatusAccepted)
	rig.Eventually(s.t, recoverWithin, "the job succeeds", func() bool {
		return s.Get(s.key, accepted.Header.Get("Location")).JSON("status").String() == "succeeded"
	})
	s.delivered++
}

// awaitComplaint waits until "status --check" fails, with all the given texts in its output.
func (s *site) awaitComplaint(texts ...string) {
	s.t.Helper()
	var last string
	defer func() { rig.Contains(s.t, "status", last, texts...) }()
	rig.Eventually(s.t, recoverWithin, "status --check complains", func() bool {
		output, err := s.Try("status", "--check")
		last = output
		for _, text := range texts {
			if !strings.Contains(output, text) {
				time.Sleep(200 * time.Millisecond)
				return false
			}
		}
		return err != nil
	})
}

// awaitWell waits until the node is ready, with no warning and nothing under way.
func (s *site) awaitWell() {
	s.t.Helper()
	rig.Eventually(s.t, recoverWithin, "the node is ready, with no problem, and status --check passes", func() bool {
		if s.Metric("scanmeter_ready") != 1 || s.Metric("scanmeter_problems") != 0 || s.Metric("scanmeter_events_unpublished") != 0 {
			return false
		}
		output, err := s.Try("status", "--check") // a warning lasts until the part that gave it has tried again
		if err != nil {
			s.t.Logf("status --check: %v\n%s", err, output)
			time.Sleep(200 * time.Millisecond)
		}
		return err == nil
	})
}

// wantExact checks that the node serves requests and jobs, and has charged just what it delivered.
func (s *site) wantExact() {
	s.t.Helper()
	s.awaitWell()
	s.burst(1)
	s.runJob()
	rig.Equal(s.t, "used", s.Used(s.key), s.delivered)
	s.Run("audit")
}

// wantRefusal checks that a request gets 503.
func (s *site) wantRefusal() {
	s.t.Helper()
	rig.Equal(s.t, "status", s.extract("/extract"), http.StatusServiceUnavailable)
}

// relaunch starts a node that has ended, and does not expect it to become ready.
func (s *site) relaunch() {
	s.t.Helper()
	s.Launch()
	s.AwaitListening()
}

// kept returns the files in data_dir's folder of damaged ones that end in a suffix.
func (s *site) kept(suffix string) []string {
	s.t.Helper()
	paths, err := filepath.Glob(filepath.Join(s.DataDir(), "damaged", "*"+suffix))
	rig.Must(s.t, err)
	return paths
}

func (s *site) wantNoAlarm() {
	s.t.Helper()
	for _, alarm := range []string{"refusing to serve", "is damaged, and", "has lost"} {
		if _, after, found := strings.Cut(s.Log(), alarm); found {
			s.t.Errorf("a false alarm: %s%.400s", alarm, after)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(content)
}

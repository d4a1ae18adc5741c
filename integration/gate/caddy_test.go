package gate

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestTheHandlerNearestTheBackendJudgesItsAnswer(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: `scanmeter
		handle /pages* {
			scanmeter {
				cost json("pages")
				free /pages/models
				jobs /pages/jobs
			}
			reverse_proxy BACKEND
		}`})
	c := s.customer(t, "roomy")
	c.post("/pages?pages=7").is(http.StatusOK).has(used, "7")
	c.post("/pages/models").is(http.StatusOK).has(used, "7")
	c.post("/pages/jobs").refused(http.StatusServiceUnavailable, "service_unavailable")
	c.owes(7)
}

func TestAnEnforcingHandlerBehindShadowDoesNotPretendToEnforce(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: "scanmeter {\nshadow\n}\nhandle /paid {\nscanmeter\nreverse_proxy BACKEND\n}\nreverse_proxy BACKEND"})
	c := s.customer(t, "five")
	c.post("/other").is(http.StatusOK)
	c.post("/paid").refused(http.StatusServiceUnavailable, "service_unavailable")
	s.awaitLog(t, "give the earlier handler a matcher")
	c.owes(1)
}

func TestCaddysTimeoutsEndARequestFreeAndSayWhy(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Global: "servers {\ntimeouts {\nwrite 10s\nread_body 500ms\n}\n}"})
	c := s.customer(t, "five")
	stalled := c.open(http.MethodPost, "/extract", "Content-Length: 100")
	stalled.write("the start")
	// The server would write no success after its write timeout.
	c.post("/extract?sleep=11s").refused(http.StatusGatewayTimeout, "upstream_timeout")
	stalled.reply().refused(http.StatusRequestTimeout, "request_timeout")
	c.owes(0)
}

func TestChunkedBodiesCarryNoTrailerAndMayBeMalformed(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{})
	s.backend.HandleFunc("/request-trailers", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, `{"success": false, "trailers": %d}`, len(r.Trailer))
	})
	c := s.customer(t, "five")
	forged := c.open(http.MethodPost, "/request-trailers", "Transfer-Encoding: chunked", "Trailer: "+accountHeader)
	forged.write("2\r\nhi\r\n0\r\n" + accountHeader + ": another\r\n\r\n")
	forged.reply().is(http.StatusOK).says(`"trailers": 0`)

	malformed := c.open(http.MethodPost, "/extract", "Transfer-Encoding: chunked")
	malformed.write("2\r\nhi\r\nnot a length\r\n")
	malformed.reply().refused(http.StatusBadRequest, "invalid_request")
	c.owes(0)
	rig.Equal(t, "log lines that blame the backend", s.logLines("no usable answer"), 0)
}

func TestAnAccountThatDoesNotReadItsAnswersLeavesRoomForOthers(t *testing.T) {
	t.Parallel()
	const size = 16 << 20 // more than sockets buffer
	s := start(t, rig.Config{App: "spool_size 66MiB"})
	s.backend.HandleFunc("/wordy", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"success": %t}%*s`, !r.URL.Query().Has("fail"), 1<<19, "")
		for range size>>19 - 1 {
			fmt.Fprintf(w, "%*s", 1<<19, "")
		}
	})
	idler, statuses := s.customer(t, "open"), ""
	for range 4 {
		statuses += fmt.Sprint(idler.open(http.MethodPost, "/wordy?fail", "Content-Length: 0").head().StatusCode, " ")
	}
	rig.Equal(t, "the idler's statuses", statuses, "200 200 503 503 ")
	s.customer(t, "five").post("/wordy").is(http.StatusOK).has(used, "1")
}

func TestTheLedgerLogsWhereTheReloadedConfigurationSays(t *testing.T) {
	t.Parallel()
	nats, moved := rig.StartNATS(t, 1), filepath.Join(rig.Dir(t), "moved.log")
	s := start(t, rig.Config{Store: nats.Store()})
	s.reload(t, rig.Config{Global: "log {\noutput file " + moved + "\n}"})
	nats.Servers[0].Kill()
	rig.Eventually(t, soon, "the new log tells of the outage", func() bool {
		log, _ := os.ReadFile(moved)
		return strings.Contains(string(log), "disconnected from NATS")
	})
}

package gate

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const mebibyte = 1 << 20

// endless is a body that never ends.
type endless struct{}

func (endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = ' '
	}
	return len(p), nil
}

// keepsServing checks that an account has paid only for its successes, and that nothing is left behind.
func keepsServing(c caller, scans int64) {
	c.t.Helper()
	c.post("/extract").is(200)
	c.owes(scans + 1)
	c.site.awaitMetric(c.t, "scanmeter_spool_bytes", 0)
	c.site.awaitRunning(c.t, 0)
}

func TestSizeLimits(t *testing.T) {
	t.Parallel()
	const limit = 2 * mebibyte // past what is held in memory
	s := start(t, rig.Config{Handler: routes + "max_request_size 100000\nmax_response_size 2MiB"})

	t.Run("request", func(t *testing.T) {
		c := s.customer(t, "open")
		for _, path := range []string{"/echo", "/free/echo"} {
			c.do(rig.Request{Path: path, Body: make([]byte, 100_000)}).is(200).has("X-Body-Length", "100000")
			c.do(rig.Request{Path: path, Stream: io.LimitReader(endless{}, 100_000)}).is(200).has("X-Body-Length", "100000")
			calls := s.backend.Calls()
			c.do(rig.Request{Path: path, Body: make([]byte, 100_001)}).refused(413, "payload_too_large").says("100001", "100000")
			c.open(http.MethodPost, path, "Content-Length: 1000000000000", "Expect: 100-continue").reply().refused(413, "payload_too_large")
			rig.Equal(t, "calls of the backend", s.backend.Calls(), calls)
			c.do(rig.Request{Path: path, Stream: io.LimitReader(endless{}, 100_001)}).refused(413, "payload_too_large").says("100000")

			upload := c.open(http.MethodPost, path, "Transfer-Encoding: chunked")
			upload.write("ffffffffff\r\n")
			go func() { _, _ = io.Copy(upload, endless{}) }()
			upload.reply().refused(413, "payload_too_large")
		}
		keepsServing(c, 2)
		rig.Equal(t, "log lines that blame the backend", s.logLines("no usable answer"), 0)
	})

	t.Run("answer", func(t *testing.T) {
		s.backend.HandleFunc("/endless", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, endless{}) })
		c := s.customer(t, "open").with("Accept-Encoding", "gzip")
		for _, form := range []string{"declared", "chunked", "gzip"} {
			answer := c.get(fmt.Sprintf("/padded?%s&size=%d", form, limit)).is(200)
			if form != "gzip" {
				answer.body(padded(limit))
			}
			c.get(fmt.Sprintf("/padded?%s&size=%d", form, limit+1)).refused(502, "upstream_unreadable")
		}
		c.get("/endless").refused(502, "upstream_unreadable")
		c.get(fmt.Sprintf("/padded?status=400&size=%d", 2*limit)).is(400).body(padded(2 * limit))
		c.get(fmt.Sprintf("/free/padded?size=%d", 2*limit)).is(200).body(padded(2 * limit))
		keepsServing(c, 3)
		files, err := filepath.Glob(filepath.Join(s.Dir, "scanmeter-spool*"))
		rig.Equal(t, "spool files with a name", fmt.Sprint(files, err), "[] <nil>")
	})

	t.Run("compression bomb", func(t *testing.T) {
		member := zipped([]byte(strings.Repeat(" ", 10*mebibyte)))
		s.backend.HandleFunc("/bomb", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			for range (limit - 1) / len(member) { // within the limit as it is sent, and over a gigabyte unpacked
				_, _ = w.Write(member)
			}
		})
		c := s.customer(t, "open")
		c.with("Accept-Encoding", "gzip").post("/bomb").refused(502, "upstream_unreadable")
		c.post("/bomb").refused(502, "upstream_unreadable")
		keepsServing(c, 0)
	})

	t.Run("nesting", func(t *testing.T) {
		s.backend.HandleFunc("/nested/{depth}", func(w http.ResponseWriter, r *http.Request) {
			var depth int
			_, _ = fmt.Sscan(r.PathValue("depth"), &depth)
			fmt.Fprintf(w, `{"a": %s%s, "success": true}`, strings.Repeat("[", depth-1), strings.Repeat("]", depth-1))
		})
		c := s.customer(t, "open")
		c.post("/nested/512").is(200)
		c.post("/nested/513").refused(502, "upstream_unreadable")
		c.post("/nested/1000000").refused(502, "upstream_unreadable")
		keepsServing(c, 1)
	})

	t.Run("the client's request id", func(t *testing.T) {
		c := s.customer(t, "open")
		for _, length := range []int{128, 129, 8000} {
			id := strings.Repeat("i", length)
			ours := c.with(requestID, id).post("/extract").is(200).Header.Get(requestID)
			stored := map[bool]string{true: id, false: fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(id)))}[length <= 128]
			c.get("/v1/receipts/"+id).is(200).says(ours, stored)
		}
		keepsServing(c, 3)
	})
}

func TestKeyLength(t *testing.T) {
	t.Parallel()
	anyKey := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"account": "anna", "plan": "open"}`) }))
	c := start(t, rig.Config{Handler: "verify http://" + anyKey}).stranger(t)
	c.withKey(strings.Repeat("k", 4097)).post("/extract").refused(401, "unauthorized")
	c.withKey(strings.Repeat("k", 15_000)).post("/extract").refused(401, "unauthorized")
	c.withKey(strings.Repeat("k", 30_000)).open(http.MethodPost, "/extract").reply().is(http.StatusRequestHeaderFieldsTooLarge)
	c.withKey(strings.Repeat("k", 4096)).post("/extract").is(200)
}

func TestFullSpoolIsAFree503(t *testing.T) {
	t.Parallel()
	temporary := rig.Dir(t)
	s := start(t, rig.Config{App: "spool_size 3MiB", Env: []string{"TMPDIR=" + temporary}})
	sized := func(size int) string { return fmt.Sprint("/padded?size=", size) }
	c := s.customer(t, "open")
	c.post(sized(3 * mebibyte)).is(200)
	s.awaitMetric(t, "scanmeter_spool_bytes", 0)
	c.post(sized(3*mebibyte+1)).refused(503, "service_unavailable").within(retryAfter, 1, 10)
	c.post(sized(30*mebibyte)).refused(503, "service_unavailable")
	c.with("Accept-Encoding", "gzip").post(sized(4*mebibyte)+"&gzip").refused(503, "service_unavailable")
	s.awaitLog(t, "at their cap of 3145728 bytes")
	keepsServing(c, 1)

	// The cap is shared by the answers that are held at once.
	s.backend.HandleFunc("/slow", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(w, endless{}, 2*mebibyte)
		w.(http.Flusher).Flush()
		s.backend.Extract(lateWriter{w}, r)
	})
	slow := c.later(rig.Request{Path: "/slow?hold=slow"})
	s.awaitMetric(t, "scanmeter_spool_bytes", 2*mebibyte)
	c.post(sized(2*mebibyte)).refused(503, "service_unavailable")
	s.backend.Release("slow")
	slow().is(200)
	keepsServing(c, 3)

	// A disk that takes no file is met as a full one is.
	rig.Must(t, os.Remove(temporary))
	c.post(sized(mebibyte+1)).refused(503, "service_unavailable")
	c.post(sized(mebibyte)).is(200)
	c.post(sized(2*mebibyte) + "&status=500").is(500).body(padded(2 * mebibyte))
	keepsServing(c, 5)
}

func TestTimeLimits(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{Site: "handle {\nscanmeter {\nreserve_wait 100ms\n}\nreverse_proxy BACKEND\n}\n" + below(map[string]string{
		"hasty":   "scanmeter {\ntimeout 500ms\nupload /checked {\ntypes pdf\n}\n}",
		"patient": "scanmeter {\nreserve_wait 1m\n}",
	})})
	stall := func(c caller, path string) connection {
		upload := c.open(http.MethodPost, path, "Content-Length: 1000")
		upload.write("the start")
		return upload
	}

	t.Run("a backend that is late, at the start or midway", func(t *testing.T) {
		c := s.customer(t, "five")
		midway := c.later(rig.Request{Path: "/hasty/drip?hold=never"})
		c.post("/hasty/x?hold=never").refused(504, "upstream_timeout").has(rateLimit, "", included, "5", used, "0").lacks(retryAfter)
		midway().refused(504, "upstream_timeout")
		keepsServing(c, 0)
	})

	t.Run("stalled uploads end at the timeout", func(t *testing.T) {
		c := s.customer(t, "roomy")
		checked := stall(c, "/hasty/checked")
		var uploads []connection
		for range 100 {
			uploads = append(uploads, stall(c, "/hasty/x"))
		}
		for _, upload := range uploads {
			upload.reply().refused(408, "request_timeout")
		}
		checked.reply().refused(408, "request_timeout")
		keepsServing(c, 0)
	})

	t.Run("holds are no reason to say that the quota is used up", func(t *testing.T) {
		c := s.customer(t, "one")
		running := c.open(http.MethodPost, "/x?hold=never", "Content-Length: 0")
		s.awaitRunning(t, 1)
		c.post("/x").refused(503, "service_unavailable").says("hold the 1 remaining scan", "100ms").has(retryAfter, "1", rateRemaining, "998")
		s.customer(t, "one").post("/x").is(200)

		leaver := c.open(http.MethodPost, "/patient/x", "Content-Length: 4")
		leaver.write("page")
		s.awaitMetric(t, "scanmeter_waiting_requests", 1)
		rig.Must(t, leaver.Close())
		s.awaitMetric(t, "scanmeter_waiting_requests", 0)

		rig.Must(t, running.Close())
		c.owes(0)
		keepsServing(c, 0)
	})
}

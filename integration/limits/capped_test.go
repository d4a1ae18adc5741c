package limits

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// sizes returns the cap on a node's writable memory, and a limit on bodies above
// it, so that a body which reaches the heap ends the node. The race detector's own
// memory counts too and its bodies pass slowly, so there the cap only stops a runaway.
func sizes() (memory, body int64) {
	if rig.Race {
		return 4096 * mebibyte, 48 * mebibyte
	}
	return 320 * mebibyte, 336 * mebibyte
}

// startCapped runs a node under RLIMIT_DATA, which Linux applies to the heap and
// the stacks but not to a file mapped for reading.
func startCapped(t *testing.T, b *rig.Backend) *rig.Node {
	memory, body := sizes()
	return rig.Start(t, rig.Config{
		// Threads would otherwise use the cap up, by their number and by stacks that they never touch.
		Binary: limited(t, "-s 1024", fmt.Sprint("-d ", memory>>10)),
		// The collector does not see the cap, and would let garbage reach it.
		Env: []string{"GOMAXPROCS=2", fmt.Sprint("GOMEMLIMIT=", memory/2)},
		App: fmt.Sprintf("plan open\nplan small {\nscans 200\n}\nspool_size %d", body+8*mebibyte),
		Site: fmt.Sprintf(`scanmeter {
			max_request_size %[1]d
			max_response_size %[1]d
			reserve_wait 100ms
			jobs /edits
			upload /checked {
				types png
				max_side 8000
			}
		}
		reverse_proxy %[2]s`, body, b.Address),
	})
}

func TestFarPastEveryLimitACappedNodeRefusesAndKeepsServing(t *testing.T) {
	t.Parallel()
	_, limit := sizes()
	b := newBackend(t)
	n := startCapped(t, b)
	key := n.Account("anna", "open")
	const unreadable, huge = "upstream_unreadable", "1099511627776"

	var served int64
	try := func(name string, do func(c caller)) {
		t.Run(name, func(t *testing.T) {
			c := caller{t, n, key}
			do(c)
			c.keepsServing(served)
			served++
		})
		if !n.Alive() {
			t.Fatalf("the node has ended")
		}
	}

	try("a huge declared body", func(c caller) {
		for _, path := range []string{"/extract", "/checked", "/edits"} {
			c.open("POST "+path, spaces{}, "Content-Length: "+huge).reply().is(413, "payload_too_large", huge, fmt.Sprint(limit))
		}
	})
	try("an endless chunked body", func(c caller) {
		for _, path := range []string{"/extract", "/checked"} { // streamed, and held
			body := io.MultiReader(strings.NewReader("ffffffffff\r\n"), spaces{})
			c.open("POST "+path, body, "Transfer-Encoding: chunked").reply().is(413, "payload_too_large", fmt.Sprint(limit))
		}
	})
	try("a huge answer", func(c caller) {
		b.HandleFunc("/declared", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", huge)
			_, _ = io.Copy(w, spaces{})
		})
		c.post("/declared").is(502, unreadable)
		c.post("/padded?size="+huge).is(502, unreadable)
	})
	try("deep nesting", func(c caller) {
		nested := strings.Repeat("[", 8<<20) + strings.Repeat("]", 8<<20)
		b.HandleFunc("/nested", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"a":`, nested, `,"success":true}`) })
		c.post("/nested").is(502, unreadable)
		c.send("POST /checked", nested, jsonType).is(422, "invalid_upload", "128 levels")
		c.send("POST /edits", `{"a":`+nested+`,"callback_url":null}`, jsonType).is(422, "invalid_upload", "128 levels")
	})
	for coding, piece := range bombPieces(t) {
		try("a bomb in "+coding, func(c caller) {
			b.HandleFunc("/"+coding, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Encoding", coding)
				_, _ = w.Write(bytes.Repeat(piece, 256))
			})
			c.post("/"+coding, "Accept-Encoding: "+coding).is(502, unreadable)
		})
	}
	try("a zstd window of a terabyte", func(c caller) {
		b.HandleFunc("/window", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", "zstd")
			fmt.Fprint(w, "\x28\xb5\x2f\xfd\x00", r.FormValue("descriptor"), "\x89\x00\x00", success) // one raw block
		})
		c.post("/window?descriptor=%f0", "Accept-Encoding: zstd").is(502, unreadable)
		c.post("/window?descriptor=%68", "Accept-Encoding: zstd").is(200, "") // 8 MiB
		served++
	})
	try("many bombs at once", func(c caller) {
		var calls []exchange
		for range 32 {
			calls = append(calls, c.open("POST /zstd", http.NoBody, "Accept-Encoding: zstd"))
		}
		for _, call := range calls {
			if answer := call.reply(); answer.Status != 503 { // together they may fill the spool
				answer.is(502, unreadable)
			}
		}
	})
	try("a pixel bomb", func(c caller) {
		c.send("POST /checked", pngHeader(1_000_000)).is(422, "invalid_upload", "1000000 x 1000000", "8000")
	})
	try("a flood of parts and fields", func(c caller) {
		for _, path := range []string{"/checked", "/edits"} {
			c.send("POST "+path, parts("b", partHeader, 300_000), multipartType+"b").is(422, "invalid_upload", "10000")
			c.send("POST "+path, strings.Repeat("a=1&", 4<<20), formType).is(422, "invalid_upload", "10000")
		}
	})
	try("long keys and ids", func(c caller) {
		caller{c.t, n, long("", 15_000)}.post("/extract").is(401, "unauthorized")
		caller{c.t, n, long("", 8*mebibyte)}.post("/extract").is(431, "")
		c.post("/extract", long("X-Request-ID: ", 8*mebibyte)).is(431, "")
		c.post("/edits", long("Idempotency-Key: ", 15_000)).is(400, "invalid_request", "255 bytes")
		c.send(long("GET /v1/receipts/", 15_000), "").is(404, "not_found")
		c.send(long("GET /edits/", 15_000), "").is(404, "not_found")
		c.send("POST /edits", long(`{"callback_url":"https://localhost/`, 16*mebibyte)+`"}`, jsonType).is(422, "invalid_upload", "2048")
		c.send("PUT /v1/notifications", long(`{"url":"`, 16*mebibyte)+`"}`, jsonType).is(413, "payload_too_large", "8192")
	})
	try("as many slow uploads as an account has scans", func(c caller) {
		slow := customer(c.t, n, "slow", "small")
		var uploads []exchange
		for range 200 {
			uploads = append(uploads, slow.open("POST /extract", strings.NewReader("the start"), "Content-Length: 1000"))
		}
		c.awaitMetric("scanmeter_spool_bytes", float64(200*len("the start")))
		c.awaitMetric("scanmeter_holds", 0)
		slow.post("/extract").is(200, "")
		c.post("/extract").is(200, "")
		served++
		for _, upload := range uploads {
			rig.Must(c.t, upload.Close())
		}
		slow.keepsServing(1)
	})
	try("a spool full of uploads", func(c caller) {
		stalled := c.open("POST /checked", io.LimitReader(spaces{}, limit-1), fmt.Sprint("Content-Length: ", limit))
		c.awaitMetric("scanmeter_spool_bytes", float64(limit-1))
		c.send("POST /checked", long(pngHeader(1), 9*mebibyte)).is(503, "service_unavailable", "room for the upload")
		c.send("POST /extract", long(pngHeader(1), 9*mebibyte)).is(503, "service_unavailable", "room for the upload")
		c.send("POST /extract", pngHeader(1)).is(200, "")
		served++
		rig.Must(c.t, stalled.Close())
	})
	try("a spool full of answers", func(c caller) {
		stalled := c.open(fmt.Sprint("POST /padded?hold=never&size=", limit), http.NoBody)
		c.awaitMetric("scanmeter_spool_bytes", float64(limit-int64(len(success))))
		c.post(fmt.Sprint("/padded?size=", 9*mebibyte)).is(503, "service_unavailable")
		rig.Must(c.t, stalled.Close())
	})
}

// bombPieces returns 16 MiB of spaces in each coding. Pieces in a row are one body.
func bombPieces(t *testing.T) map[string][]byte {
	content := bytes.Repeat([]byte(" "), 16*mebibyte)
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err := zipper.Write(content)
	rig.Must(t, err)
	rig.Must(t, zipper.Close())
	encoder, err := zstd.NewWriter(nil)
	rig.Must(t, err)
	return map[string][]byte{"gzip": zipped.Bytes(), "zstd": encoder.EncodeAll(content, nil)}
}

// pngHeader is the start of a square image in RGBA.
func pngHeader(side uint32) string {
	chunk := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte("IHDR"), side), side)
	chunk = append(chunk, 8, 6, 0, 0, 0)
	return "\x89PNG\r\n\x1a\n\x00\x00\x00\x0d" + string(binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk)))
}

func TestAFailedWriteToTheSpoolIsAFree503(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, rig.Config{
		Binary:  limited(t, "-f 8192"), // blocks of 512 bytes
		Store:   rig.StartNATS(t, 1).Store(),
		App:     "plan open",
		Handler: "upload /checked {\ntypes png\n}",
		Backend: newBackend(t).Address,
	})
	c := customer(t, n, "anna", "open")
	const fits, fails = 2 * mebibyte, 16 * mebibyte
	c.post(fmt.Sprint("/padded?size=", fits)).is(200, "")
	refused := c.post(fmt.Sprint("/padded?size=", fails)).is(503, "service_unavailable", "Nothing was charged")
	rig.Equal(t, "Retry-After", refused.Header.Get("Retry-After"), "2")
	rig.Contains(t, "the log", n.Log(), "file too large")

	failure := c.post(fmt.Sprint("/padded?status=500&size=", fails)).is(500, "")
	rig.Equal(t, "the backend's failure is whole", string(failure.Body) == strings.Repeat(" ", fails-len(success))+success, true)

	c.send("POST /checked", long(pngHeader(1), fits)).is(200, "")
	c.send("POST /checked", long(pngHeader(1), fails)).is(503, "service_unavailable", "Nothing was charged")
	c.keepsServing(2)
}

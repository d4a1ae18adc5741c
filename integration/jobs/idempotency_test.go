package jobs_test

import (
	"bufio"
	"bytes"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func (u customer) once(key, path, body string) *rig.Response {
	u.t.Helper()
	return u.do(rig.Request{Path: path, Header: http.Header{"Idempotency-Key": {key}}, Body: []byte(body)})
}

func TestFiftyParallelSubmissionsUnderOneKeyMakeOneJob(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "open")
	keys := []customer{u, u.withNewKey()}
	answers := make([]*rig.Response, 50)
	rig.Parallel(len(answers), len(answers), func(i int) { answers[i] = keys[i%2].once("order-1", "/edits", "scan") })
	first := accepted(t, answers[0])
	for _, answer := range answers {
		rig.Equal(t, "job", accepted(t, answer).location, first.location)
	}
	u.await(first, "succeeded")
	rig.Equal(t, "calls", len(u.calls()), 1)
	rig.Equal(t, "used", u.quota("used"), 1)
	rig.Equal(t, "held", u.quota("in_flight"), 0)
}

func TestARepeatGetsItsJobWhateverElseIsTrue(t *testing.T) {
	t.Parallel()
	u, other := shared().customer(t, "small"), shared().customer(t, "small")
	first := accepted(t, u.once(`a"1`, u.held("/edits", 0)+"&pages=2", "scan"))
	second := accepted(t, u.once(`"b"`, "/edits", "scan"))
	expect(t, u.once("c", "/edits", "scan"), http.StatusServiceUnavailable, "queue_full")

	repeats := func(when, firstIs, secondIs string) {
		for _, key := range []string{`a"1`, `"a\"1"`} {
			rig.Equal(t, when, accepted(t, u.once(key, "/edits", `{"callback_url":7}`)).JSON("[id,status]").Raw, `["`+first.id+`","`+firstIs+`"]`)
		}
		rig.Equal(t, when, accepted(t, u.once("b", "/checked-job", "no image")).JSON("[id,status]").Raw, `["`+second.id+`","`+secondIs+`"]`)
	}
	repeats("with the queue full", "processing", "queued")
	u.release(0)
	u.await(second, "succeeded")
	expect(t, u.once("c", "/edits", "scan"), http.StatusTooManyRequests, "quota_exhausted")
	repeats("with the scans used up", "succeeded", "succeeded")
	rig.Equal(t, "calls", len(u.calls()), 2)
	rig.Equal(t, "used", u.quota("used"), 3)

	theirs := accepted(t, other.once("b", "/edits", "scan"))
	rig.Equal(t, "another account's key is its own", theirs.id, theirs.Header.Get("X-Request-ID"))
	other.await(theirs, "succeeded")
	rig.Equal(t, "the key at the backend", other.calls()[0].header.Get("Idempotency-Key"), "")
}

func TestARefusedSubmissionDoesNotUseUpItsKey(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "alone")
	running := u.submit(u.held("/edits", 0))
	expect(t, u.once("k", "/checked-job", "no image"), http.StatusUnsupportedMediaType, "unsupported_media_type")
	expect(t, u.once("k", "/edits", "scan"), http.StatusServiceUnavailable, "queue_full")
	u.release(0)
	u.await(running, "succeeded")
	j := accepted(t, u.once("k", "/edits", "scan"))
	rig.Equal(t, "the job is this request's", j.id, j.Header.Get("X-Request-ID"))
	u.await(j, "succeeded")

	for _, key := range []string{`""`, strings.Repeat("k", 256)} {
		expect(t, u.once(key, "/edits", "scan"), http.StatusBadRequest, "invalid_request", "255")
	}
	accepted(t, u.once(strings.Repeat("k", 255), "/edits", "scan"))
}

func TestARepeatReachesAClientThatSendsEverythingBeforeItReads(t *testing.T) {
	t.Parallel()
	u := shared().customer(t, "open")
	first := accepted(t, u.once("k", "/edits", "scan"))
	request, err := http.NewRequest(http.MethodPost, u.nodes[0].URL+"/edits", bytes.NewReader(make([]byte, 20<<20)))
	rig.Must(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + u.key}, "Idempotency-Key": {"k"}}
	conn, err := net.Dial("tcp", u.nodes[0].Address)
	rig.Must(t, err)
	defer conn.Close()
	rig.Must(t, request.Write(conn))
	answer, err := http.ReadResponse(bufio.NewReader(conn), request)
	rig.Must(t, err)
	defer answer.Body.Close()
	rig.Equal(t, "Location", answer.Header.Get("Location"), first.location)
}

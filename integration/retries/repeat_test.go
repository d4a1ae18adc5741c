package retries

import (
	"bytes"
	"fmt"
	"mime/multipart"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// form is a request with a multipart body under a fresh boundary. Each part is a field's name, a file's name and its content.
func form(t *testing.T, apiKey string, parts ...[3]string) rig.Request {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	for _, part := range parts {
		file, err := w.CreateFormFile(part[0], part[1])
		rig.Must(t, err)
		fmt.Fprint(file, part[2])
	}
	rig.Must(t, w.Close())
	return with(keyed(apiKey, "form", "/echo", body.String()), "Content-Type", w.FormDataContentType())
}

func TestRepeatsOnTwoNodes(t *testing.T) {
	t.Parallel()
	backend := newBackend(t)
	a, b := startPair(t, backend)
	// run gives a test an account of its own, and checks its charges and its calls to the backend.
	run := func(name, plan string, charges, calls int64, test func(t *testing.T, key string)) {
		t.Run(name, func(t *testing.T) {
			key, before := a.Account(strings.ReplaceAll(name, " ", "-"), plan), backend.Calls()
			test(t, key)
			rig.Equal(t, "the scans charged", b.Used(key), charges)
			rig.Equal(t, "the calls to the backend", backend.Calls()-before, calls)
		})
	}

	run("with no scan left", "one", 1, 1, func(t *testing.T, key string) {
		r := keyed(key, "k", "/echo?size=600000", strings.Repeat("a document ", 30_000))
		first := wantFresh(t, "the first", a.Do(r))
		rig.Equal(t, "the trailer", first.Trailer.Get("X-Took"), "a while")
		wantSame(t, "on the same node", a.Do(r), first)
		wantSame(t, "on the other node", b.Do(r), first)
		wantSame(t, "after 100 Continue", b.Do(with(r, "Expect", "100-continue")), first)
		wantSame(t, "with the key in quotes", b.Do(with(r, "Idempotency-Key", `"k"`)), first)
		wantRefusal(t, "a new key", b.Do(with(r, "Idempotency-Key", "new")), http.StatusTooManyRequests, "quota_exhausted")
		r.Key = a.Key("with-no-scan-left")
		wantSame(t, "with the account's other API key", b.Do(r), first)
	})

	run("from another client", "open", 1, 1, func(t *testing.T, key string) {
		r := keyed(key, "k", "/echo", "a document")
		first := wantFresh(t, "the first", a.Do(with(r, "Accept-Encoding", "gzip")))
		repeat := b.Do(with(with(r, "Origin", "https://app.example"), "X-Retry-Count", "1"))
		wantSame(t, "the repeat", repeat, first)
		rig.Equal(t, "the text, without gzip", repeat.JSON("text").String(), "a document")
		rig.Contains(t, "the headers that a page may read", repeat.Header.Get("Access-Control-Expose-Headers"), replayedHeader)
	})

	run("in parallel", "open", 1, 1, func(t *testing.T, key string) {
		const count = 12
		var conflicts, fresh atomic.Int64
		rig.Parallel(count, count, func(i int) {
			answer := []*rig.Node{a, b}[i%2].Do(keyed(key, "k", "/extract?hold=parallel", "a document"))
			if answer.Status == http.StatusOK {
				fresh.Add(1)
				return
			}
			wantRefusal(t, "a repeat", answer, http.StatusConflict, "conflict")
			rig.Equal(t, "it has Retry-After", answer.Header.Get("Retry-After") != "", true)
			if conflicts.Add(1) == count-1 {
				backend.Release("parallel")
			}
		})
		rig.Equal(t, "the successes", fresh.Load(), 1)
		rig.Parallel(count, count, func(i int) {
			answer := []*rig.Node{a, b}[i%2].Do(keyed(key, "k", "/extract?hold=parallel", "a document"))
			rig.Equal(t, "a later repeat is replayed", answer.Header.Get(replayedHeader), "true")
		})
	})

	run("with another request", "open", 1, 1, func(t *testing.T, key string) {
		r := keyed(key, "k", "/echo?language=de", "a document")
		first := wantFresh(t, "the first", a.Do(r))
		put := r
		put.Method = http.MethodPut
		for what, other := range map[string]rig.Request{
			"method": put, "path": keyed(key, "k", "/extract?language=de", "a document"), "query": keyed(key, "k", "/echo?language=fr", "a document"),
			"body": keyed(key, "k", "/echo?language=de", "a document."), "type": with(r, "Content-Type", "image/png"),
		} {
			wantRefusal(t, "another "+what, b.Do(other), http.StatusUnprocessableEntity, "idempotency_key_reused")
		}
		wantSame(t, "the first again", b.Do(r), first)
	})

	run("with a form", "open", 1, 1, func(t *testing.T, key string) {
		file := [3]string{"file", "a.pdf", "a document"}
		first := wantFresh(t, "the first", a.Do(form(t, key, file)))
		wantSame(t, "a fresh boundary", b.Do(form(t, key, file)), first)
		for what, parts := range map[string][][3]string{
			"field": {{"other", "a.pdf", "a document"}}, "file name": {{"file", "b.pdf", "a document"}},
			"file": {{"file", "a.pdf", "b document"}}, "part": {file, file},
		} {
			wantRefusal(t, "another "+what, b.Do(form(t, key, parts...)), http.StatusUnprocessableEntity, "idempotency_key_reused")
		}
	})

	run("after a free ending", "open", 1, 4, func(t *testing.T, key string) {
		for range 2 {
			rig.Equal(t, "a failure", wantFresh(t, "a failure", a.Do(keyed(key, "k", "/extract?fail", ""))).JSON("success").Bool(), false)
		}
		rig.Equal(t, "an error", b.Do(keyed(key, "k", "/extract?status=500", "")).Status, http.StatusInternalServerError)
		wantFresh(t, "another request with the key", a.Do(keyed(key, "k", "/echo", "")))
	})

	run("from another account", "open", 1, 2, func(t *testing.T, key string) {
		first := wantFresh(t, "the first", a.Do(keyed(key, "k", "/echo", "a document")))
		other := wantFresh(t, "the other account's", a.Do(keyed(a.Account("other", "open"), "k", "/echo", "a document")))
		rig.Equal(t, "the backend saw one key", first.Header.Get("X-Seen-Key") == other.Header.Get("X-Seen-Key"), false)
	})

	run("with long keys", "open", 2, 2, func(t *testing.T, key string) {
		r := keyed(key, strings.Repeat("k", 2000), "/echo", "")
		first := wantFresh(t, "the first", a.Do(r))
		wantSame(t, "its repeat", b.Do(r), first)
		wantFresh(t, "a longer key", b.Do(with(r, "Idempotency-Key", strings.Repeat("k", 2001))))
	})

	run("with an empty key", "open", 2, 2, func(t *testing.T, key string) {
		for range 2 {
			wantFresh(t, "a request", a.Do(keyed(key, "", "/extract", "")))
		}
	})

	run("after its client left", "open", 1, 1, func(t *testing.T, key string) {
		ids := make(chan string, 1)
		backend.HandleFunc("/slow", func(w http.ResponseWriter, r *http.Request) {
			ids <- r.Header.Get("X-Request-Id")
			backend.Extract(w, r)
		})
		r := keyed(key, "k", "/slow?hold=left", "a document")
		sendAndLeave(t, a, r, "the backend has the request", func() bool { return len(ids) == 1 })
		wantRefusal(t, "while it runs", b.Do(r), http.StatusConflict, "conflict")
		backend.Release("left")
		id := <-ids
		awaitDelivered := func(want string) {
			rig.Eventually(t, patience, "the receipt has delivered: "+want, func() bool { return b.Get(key, "/v1/receipts/"+id).JSON("data.delivered").Raw == want })
		}
		awaitDelivered("false")
		answer := wantReplayed(t, "the repeat", b.Do(r))
		rig.Equal(t, "the answer", answer.JSON("success").Bool(), true)
		rig.Equal(t, "its request id", answer.Header.Get("X-Request-Id"), id)
		awaitDelivered("true")
	})

	// One request holds the account's only place, or its only scan, and then fails.
	for _, plan := range []string{"single", "one"} {
		run("after it left a wait on plan "+plan, plan, 1, 2, func(t *testing.T, key string) {
			var holder sync.WaitGroup
			holder.Go(func() { a.Post(key, "/extract?fail&hold="+plan) })
			rig.Eventually(t, patience, "the backend has a request", func() bool { return backend.Running() == 1 })
			r := keyed(key, "k", "/echo", "a document")
			sendAndLeave(t, a, r, "the request waits", func() bool { return b.Metric("scanmeter_waiting_requests")+b.Metric("scanmeter_queue_depth") > 0 })
			wantRefusal(t, "while it waits", b.Do(r), http.StatusConflict, "conflict")
			backend.Release(plan)
			holder.Wait()
			wantReplayed(t, "the repeat", repeatUntilEnded(t, b, r))
		})
	}

	key := a.Account("killed", "open")
	r, before := keyed(key, "k", "/echo?size=12000000", ""), backend.Calls()
	conn, err := net.Dial("tcp", a.Address)
	rig.Must(t, err)
	defer conn.Close()
	// This client reads nothing, and the answer is larger than what a connection buffers.
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nIdempotency-Key: k\r\nContent-Length: 0\r\n\r\n", r.Path, a.Address, key)
	rig.Eventually(t, patience, "the request is charged", func() bool { return b.Used(key) == 1 })
	a.Kill()
	answer := wantReplayed(t, "the repeat after a kill between charge and delivery", b.Do(r))
	rig.Equal(t, "its padding", len(answer.JSON("padding").String()), 12_000_000)
	rig.Equal(t, "the scans charged", b.Used(key), 1)
	rig.Equal(t, "the calls to the backend", backend.Calls()-before, 1)
	rig.Contains(t, "the audit", b.Run("audit"), "agrees")
}

func TestTheKeyOfARequestWhoseNodeDiedIsFreeAgain(t *testing.T) {
	t.Parallel()
	backend := newBackend(t)
	n := rig.Start(t, site(backend))
	key := n.Account("acme", "open")
	r := keyed(key, "k", "/extract?hold=first", "a document")
	sendAndLeave(t, n, r, "the backend has the request", func() bool { return backend.Running() == 1 })
	n.Kill()
	backend.Release("first")
	n.Start()
	first := wantFresh(t, "the repeat", repeatUntilEnded(t, n, r))
	n.Kill()
	n.Start()
	wantSame(t, "a repeat after another kill", n.Do(r), first)
	rig.Equal(t, "the scans charged", n.Used(key), 1)
}

func TestANodeThatStopsKeepsTheAnswerOfAClientThatLeft(t *testing.T) {
	t.Parallel()
	backend := newBackend(t)
	n := rig.Start(t, site(backend))
	r := keyed(n.Account("acme", "open"), "k", "/extract?hold=first", "a document")
	sendAndLeave(t, n, r, "the backend has the request", func() bool { return backend.Running() == 1 })
	rig.Must(t, n.Reload(n.Config))
	n.Signal(syscall.SIGTERM)
	rig.Eventually(t, patience, "the node is stopping", func() bool { return strings.Contains(n.Log(), "SIGTERM") })
	backend.Release("first")
	rig.Equal(t, "the exit code", n.Wait(), 0)
	n.Start()
	wantReplayed(t, "the repeat", n.Do(r))
	rig.Equal(t, "the calls to the backend", backend.Calls(), 1)
}

func TestTheBackendSeesOneKeyOnlyForOneRequest(t *testing.T) {
	t.Parallel()
	config := site(newBackend(t))
	config.Handler = "success `json(\"call\") == 0`" // so every request ends free
	n := rig.Start(t, config)
	key := n.Account("acme", "open")
	seen := func(body string) string { return n.Do(keyed(key, "k", "/echo", body)).Header.Get("X-Seen-Key") }
	first := seen("a document")
	rig.Equal(t, "the length of a UUID", len(first), 36)
	rig.Equal(t, "the key of a repeat", seen("a document"), first)
	rig.Equal(t, "another body has the same key", seen("another document") == first, false)
}

func TestARequestWaitsForAPlaceOnlyOneTimeoutLongerThanItsClient(t *testing.T) {
	t.Parallel()
	config := site(newBackend(t))
	config.Handler = "jobs /edits\ntimeout 2s"
	n := rig.Start(t, config)
	key := n.Account("acme", "single")
	job := n.Post(key, "/edits?status=503") // which keeps the account's place for an hour
	held := func() int64 { return n.Get(key, "/v1/quota").JSON("data.in_flight").Int() }
	patient, r := keyed(key, "patient", "/echo", ""), with(keyed(key, "k", "/echo", ""), "X-Request-Id", "left")
	answered := make(chan *rig.Response, 1)
	go func() { answered <- n.Do(patient) }()
	rig.Eventually(t, patience, "a request whose client stays waits", func() bool { return held() == 2 })
	sendAndLeave(t, n, r, "the other request waits", func() bool { return held() == 3 })
	rig.Eventually(t, patience, "it has ended", func() bool { return n.Get(key, "/v1/receipts/left").JSON("data.reason").String() == "client_left" })

	n.Do(rig.Request{Key: key, Method: http.MethodDelete, Path: job.Header.Get("Location")})
	wantFresh(t, "the request whose client stayed", <-answered)
	wantFresh(t, "a repeat of the other", n.Do(r))
	rig.Equal(t, "the scans charged", n.Used(key), 2)
}

func TestAReplayHasNoHeaderThatWasMeantForTheFirstClient(t *testing.T) {
	t.Parallel()
	backend := newBackend(t)
	config := site(backend)
	config.Site = `route {
		header +Set-Cookie session={header.X-User}
		header +Link </{header.X-User}>
		header X-Removed here
		header X-Replaced before
		scanmeter
		header -X-Removed
		header X-Replaced after
		reverse_proxy ` + backend.Address + `
	}`
	n := rig.Start(t, config)
	r := keyed(n.Account("acme", "open"), "k", "/echo", "a document")
	headers := func(answer *rig.Response) string {
		return fmt.Sprint(answer.Header["Set-Cookie"], answer.Header["Link"], answer.Header["X-Removed"], answer.Header["X-Replaced"])
	}
	first := wantFresh(t, "the first", n.Do(with(r, "X-User", "ann")))
	rig.Equal(t, "the first's headers", headers(first), "[session=ann backend=1] [</ann> </backend>] [] [after]")
	repeat := n.Do(with(r, "X-User", "bob"))
	wantSame(t, "the repeat", repeat, first)
	rig.Equal(t, "the repeat's headers", headers(repeat), "[session=bob] [</bob> </backend>] [] [after]")
}

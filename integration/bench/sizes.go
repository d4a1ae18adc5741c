package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const megabyte = 1_000_000

func largeAnswers(r *run) {
	line := []byte(`{"text":"` + string(bytes.Repeat([]byte("a line of recognised text "), 37)) + `","confidence":0.97},`)
	line = append(line, bytes.Repeat([]byte(" "), 1000-len(line))...)
	chunk := bytes.Repeat(line, megabyte/len(line))
	backend := rig.Serve(r, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.Query().Get("mb"))
		_, _ = io.WriteString(w, `{"lines":[`)
		for range size {
			_, _ = w.Write(chunk)
		}
		_, _ = io.WriteString(w, `{}],"success":true}`)
	}))
	node, client := rig.Start(r, metered(backend)), rig.NewClient(r)
	key := node.Account("one", "large")
	fetch := func(size int) float64 {
		request, err := http.NewRequest(http.MethodPost, fmt.Sprintf("%s/extract?mb=%d", node.URL, size), nil)
		rig.Must(r, err)
		request.Header.Set("Authorization", "Bearer "+key)
		begun := time.Now()
		answer, err := client.Do(request)
		rig.Must(r, err)
		defer answer.Body.Close()
		received, err := io.Copy(io.Discard, answer.Body)
		rig.Must(r, err)
		rig.Equal(r, "megabytes received", received/megabyte, int64(size))
		return time.Since(begun).Seconds() * 1000 / float64(size)
	}
	for _, size := range []int{1, 10, 100} {
		var times []float64
		growth := peakGrowth(r, node, "RssAnon", func() {
			for range *rounds {
				times = append(times, fetch(size))
			}
		})
		r.Logf("%3d MB: %s ms per MB; anonymous memory %+.1f MiB", size, spread("%.2f", times), growth)
	}
	rig.Equal(r, "scans charged", node.Used(key), int64(3**rounds))
}

func largeUploads(r *run) {
	const uploads = 100
	node := rig.Start(r, metered(rig.Serve(r, http.HandlerFunc(answerSuccess))))
	key, body := node.Account("one", "large"), make([]byte, 20*megabyte)
	growth := peakGrowth(r, node, "VmRSS", func() {
		rig.Parallel(uploads, uploads, func(int) { node.Do(rig.Request{Key: key, Body: body}) })
	})
	rig.Equal(r, "scans charged", node.Used(key), uploads)
	r.Logf("resident memory %+.1f MiB", growth)
}

func manyWaiting(r *run) {
	const requests = 10_000
	var arrived atomic.Int64
	release := make(chan struct{})
	// HTTP/2 to the backend, so that the node needs one descriptor per request, not two.
	backend := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if arrived.Add(1) == requests {
			close(release)
		}
		select {
		case <-release:
			answerSuccess(w, r)
		case <-r.Context().Done():
		}
	}))
	backend.Config.Protocols = new(http.Protocols)
	backend.Config.Protocols.SetUnencryptedHTTP2(true)
	backend.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: requests}
	backend.Start()
	r.Cleanup(backend.Close)

	node := rig.Start(r, rig.Config{App: plans, Site: "scanmeter\n" + proxy(backend.Listener.Addr().String(), "versions h2c")})
	key := node.Account("one", "large")
	census := func() (goroutines float64, files int) {
		descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", node.PID()))
		rig.Must(r, err)
		return node.Metric("go_goroutines"), len(descriptors)
	}
	goroutines, files := census()
	var answered atomic.Int64
	client := rig.NewClient(r)
	growth := peakGrowth(r, node, "RssAnon", func() {
		rig.Parallel(requests, requests, func(i int) {
			time.Sleep(time.Duration(i) * 300 * time.Microsecond) // within what the listener's backlog takes
			if answer, err := rig.Send(client, node.URL, rig.Request{Key: key}); err == nil && answer.Status == http.StatusOK {
				answered.Add(1)
			}
		})
	})
	client.CloseIdleConnections()
	backend.CloseClientConnections()
	rig.Equal(r, "answered", answered.Load(), requests)
	time.Sleep(3 * time.Second)
	goroutinesAfter, filesAfter := census()
	r.Logf("%d answered and %d charged; anonymous memory %+.0f MiB at the peak", answered.Load(), node.Used(key), growth)
	r.Logf("afterwards: %.0f holds, %.0f spooled bytes; goroutines %.0f → %.0f; open files %d → %d",
		node.Metric("scanmeter_holds"), node.Metric("scanmeter_spool_bytes"), goroutines, goroutinesAfter, files, filesAfter)
}

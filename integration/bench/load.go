package main

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// side is one contestant of a comparison.
type side struct {
	name        string
	nodes       []*rig.Node
	connections int
	status      int                  // of every answer
	key         func(n int64) string // of the nth request

	sent    atomic.Int64
	results []round
}

// round is what one round measured.
type round struct {
	perSecond float64
	p50, p99  float64 // in milliseconds
}

var requestBody = strings.Repeat("x", 1024)

// exchange speaks just enough HTTP/1.1, so that the client takes little of the machine.
func exchange(conn net.Conn, reader *bufio.Reader, request []byte) (status int, err error) {
	if _, err := conn.Write(request); err != nil {
		return 0, err
	}
	for length := -1; ; {
		line, err := reader.ReadSlice('\n')
		if err != nil {
			return 0, err
		}
		if value, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length, _ = strconv.Atoi(string(bytes.TrimSpace(value)))
		} else if status == 0 && len(line) > 12 {
			status, _ = strconv.Atoi(string(line[9:12]))
		} else if len(line) == 2 {
			_, err = reader.Discard(length)
			return status, err
		}
	}
}

// drive sends requests, one after another on each connection, for a while.
func (s *side) drive(r *run, length time.Duration) round {
	latencies, failures := make([][]time.Duration, s.connections), make([]error, s.connections)
	var clients sync.WaitGroup
	begun := time.Now()
	for i := range s.connections {
		clients.Go(func() { latencies[i], failures[i] = s.client(s.nodes[i%len(s.nodes)].Address, begun.Add(length)) })
	}
	clients.Wait()
	took := time.Since(begun)
	for _, err := range failures {
		rig.Must(r, err)
	}
	all := slices.Concat(latencies...)
	slices.Sort(all)
	return round{float64(len(all)) / took.Seconds(), all[len(all)/2].Seconds() * 1000, all[len(all)*99/100].Seconds() * 1000}
}

func (s *side) client(address string, until time.Time) (latencies []time.Duration, err error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	if err := conn.SetDeadline(until.Add(30 * time.Second)); err != nil {
		return nil, err
	}
	reader := bufio.NewReaderSize(conn, 8192)
	var request []byte
	for now := time.Now(); now.Before(until); now = now.Add(latencies[len(latencies)-1]) {
		request = append(request[:0], "POST /extract HTTP/1.1\r\nHost: bench\r\nContent-Length: 1024\r\nAuthorization: Bearer "...)
		request = append(append(append(request, s.key(s.sent.Add(1))...), "\r\n\r\n"...), requestBody...)
		if status, err := exchange(conn, reader, request); err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		} else if status != s.status {
			return nil, fmt.Errorf("%s answered %d, not %d", s.name, status, s.status)
		}
		latencies = append(latencies, time.Since(now))
	}
	return latencies, nil
}

// settle lets a side finish what its round left, so that the next side does not pay for it.
func (s *side) settle(r *run) {
	rig.Eventually(r, time.Minute, "the usage events are published", func() bool { return s.nodes[0].Metric("scanmeter_events_unpublished") == 0 })
}

// compare runs the sides in turn, in an order that flips each round, and prints each against the first.
func compare(r *run, sides ...*side) {
	order := slices.Clone(sides)
	for i := -1; i < *rounds; i++ {
		for _, s := range order {
			if result := s.drive(r, *roundLength); i >= 0 { // the first warms up
				s.results = append(s.results, result)
			}
			s.settle(r)
		}
		slices.Reverse(order)
	}
	for _, s := range sides {
		r.Logf("%-22s %s/s   p50 %s ms   p99 %s ms", s.name,
			spread("%.0f", s.series(perSecond)), spread("%.2f", s.series(p50)), spread("%.2f", s.series(p99)))
	}
	for _, s := range sides[1:] {
		r.Logf("%s / %s: throughput %s, p99 %s", s.name, sides[0].name,
			spread("%.2f", s.against(sides[0], perSecond)), spread("%.2f", s.against(sides[0], p99)))
	}
	for _, s := range sides {
		if *profileDir != "" {
			s.profile(r)
		}
	}
}

func perSecond(r round) float64 { return r.perSecond }
func p50(r round) float64       { return r.p50 }
func p99(r round) float64       { return r.p99 }

func (s *side) series(of func(round) float64) (values []float64) {
	for _, result := range s.results {
		values = append(values, of(result))
	}
	return values
}

// against is the ratio of two sides in each round.
func (s *side) against(base *side, of func(round) float64) []float64 {
	ratios := s.series(of)
	for i := range ratios {
		ratios[i] /= of(base.results[i])
	}
	return ratios
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func spread(verb string, values []float64) string {
	return fmt.Sprintf(verb+" ("+verb+"–"+verb+")", median(values), slices.Min(values), slices.Max(values))
}

func (s *side) profile(r *run) {
	var driver sync.WaitGroup
	driver.Go(func() { s.drive(r, 11*time.Second) })
	profile, err := s.nodes[0].AdminGet("/debug/pprof/profile?seconds=10")
	driver.Wait()
	rig.Must(r, err)
	rig.Must(r, os.WriteFile(filepath.Join(*profileDir, strings.ReplaceAll(s.name, " ", "-")+".pprof"), profile.Body, 0o600))
}

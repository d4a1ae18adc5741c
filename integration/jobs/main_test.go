// Package jobs_test drives queues, jobs, upload checks and webhooks through the built binary.
package jobs_test

import (
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const (
	operatorSecret = "whsec_c2Nhbm1ldGVyIHRlc3RzIHNpZ24gd2l0aCB0aGlzIQ=="

	plans = `
		plan open
		plan single {
			concurrency 1
			queue 3
		}
		plan alone {
			concurrency 1
		}
		plan steady {
			concurrency 5
			queue 30
		}
		plan small {
			scans 3
			concurrency 1
			queue 1
		}
		plan polled {
			rate 5
			poll_rate 3
			scans 50
		}
		plan alerted {
			scans 10
			alert 8 100%
		}`

	uploadRules = `
		upload /checked /checked-job {
			max_size 20MB
			types jpeg png webp
			max_side 8000
			one_of image_url image_base64 image image_id
			max_items replacements 20
		}`
)

// suite is the rig.T of what outlives single tests.
type suite struct {
	mu       sync.Mutex
	cleanups []func()
	failed   atomic.Bool
}

func (*suite) Helper()                         {}
func (*suite) Logf(format string, args ...any) { log.Printf(format, args...) }
func (s *suite) Failed() bool                  { return s.failed.Load() }

func (s *suite) Errorf(format string, args ...any) {
	s.failed.Store(true)
	log.Printf(format, args...)
}

func (s *suite) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	s.exit()
}

func (s *suite) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *suite) exit() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	if s.Failed() {
		os.Exit(1)
	}
	os.Exit(0)
}

var (
	whole    suite
	operator = sync.OnceValue(func() *receiver { return newReceiver(&whole) })

	// shared is three nodes on one NATS, for tests that break nothing. Each takes accounts of its own.
	shared = sync.OnceValue(func() *cluster {
		return startCluster(&whole, 3, func(c *rig.Config) {
			c.App += fmt.Sprintf("\nwebhook %s/operator?flaky %s", operator().URL, operatorSecret)
			c.Handler = "jobs /edits\njobs /steady\njobs /checked-job\ncost `json(\"pages\")`" + uploadRules
		})
	})
)

func TestMain(m *testing.M) {
	// Most tests spend their time waiting for a lease or a retry.
	rig.Must(&whole, flag.Set("test.parallel", "16"))
	if m.Run() != 0 {
		whole.failed.Store(true)
	}
	whole.exit()
}

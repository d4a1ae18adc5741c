// Package rig runs the built binary, real NATS servers and stand-in backends on
// loopback, for the black-box tests and the benchmark.
package rig

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/scanmeter/scanmeter/integration/porttest"
)

// T is the part of testing.TB that the rig needs.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
}

// Must ends the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Equal fails the test, and goes on, unless got is want.
func Equal[V comparable](t T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// Contains fails the test, and goes on, unless text holds every part.
func Contains(t T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q: %.2000s", what, part, text)
		}
	}
}

// Eventually polls a condition, and ends the test if it does not hold in time.
func Eventually(t T, within time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(within); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("after %v, still not true: %s", within, what)
		}
	}
}

// Slowly is Eventually for a condition that is costly to test, such as one that starts a process.
func Slowly(t T, within time.Duration, what string, holds func() bool) {
	t.Helper()
	Eventually(t, within, what, func() bool {
		time.Sleep(250 * time.Millisecond)
		return holds()
	})
}

// Parallel calls do with 0 to count-1, at most width at a time.
func Parallel(count, width int, do func(i int)) {
	var running sync.WaitGroup
	slots := make(chan struct{}, width)
	for i := range count {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			do(i)
		})
	}
	running.Wait()
}

// Main runs a package's tests with up to parallel of them at once, unless the command line has -parallel.
// Go's default is one for each core, which is too few for tests that mostly wait.
func Main(m *testing.M, parallel int) {
	if err := flag.Set("test.parallel", strconv.Itoa(parallel)); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// Root is the top of the source tree.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Dir returns a folder that is removed after the test. Its path is short enough for a Unix socket.
func Dir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sm")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func build(name, pkg string, race bool) (string, error) {
	// Looking at the source makes "go test" drop its cached results when that changes.
	for _, tree := range []string{"caddymodule", "cmd", "go.sum"} {
		_ = filepath.WalkDir(filepath.Join(Root(), tree), func(path string, _ fs.DirEntry, _ error) error {
			_, _ = os.Stat(path)
			return nil
		})
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "scanmeter-tests", fmt.Sprintf("race-%t", race))
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(dir, fmt.Sprintf("%.4x", sha256.Sum256([]byte(Root()))), name)
	lock := flock.New(filepath.Join(dir, name+".lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	command := exec.Command("go", "build", "-race="+strconv.FormatBool(race), "-ldflags=-w", "-o", path, pkg)
	command.Dir = Root()
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, output)
	}
	return path, nil
}

var (
	caddyBinary = sync.OnceValues(func() (string, error) { return build("caddy", "./cmd/caddy", Race) })
	natsBinary  = sync.OnceValues(func() (string, error) { return build("nats-server", "github.com/nats-io/nats-server/v2", false) })
)

// Caddy builds cmd/caddy, under the race detector if the test is, and returns its path.
func Caddy(t T) string {
	t.Helper()
	path, err := caddyBinary()
	Must(t, err)
	return path
}

// Address reserves a loopback port until the test ends, and returns it as host:port.
func Address(t T) string {
	t.Helper()
	return porttest.Address(t).String()
}

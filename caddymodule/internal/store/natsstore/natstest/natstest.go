// Package natstest runs three nats-servers inside a test process, for tests
// below the binary. They share the cluster, each under a namespace of its own.
package natstest

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/scanmeter/scanmeter/integration/porttest"
)

var (
	servers    []*server.Server
	namespaces atomic.Int64
)

// Main is a TestMain that runs the cluster.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "natstest")
	if err == nil {
		err = start(dir)
	}
	code := 1
	if err == nil {
		code = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "starting NATS:", err)
	}
	for _, s := range servers {
		s.Shutdown()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func start(dir string) error {
	var ports []int
	var routes []*url.URL
	for range 3 {
		address, release, err := porttest.Reserve()
		if err != nil {
			return err
		}
		defer release() // by then a server listens on it
		ports, routes = append(ports, int(address.Port())), append(routes, &url.URL{Scheme: "nats", Host: address.String()})
	}
	for i, port := range ports {
		name := "n" + strconv.Itoa(i)
		s, err := server.NewServer(&server.Options{
			ServerName: name, Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
			JetStream: true, StoreDir: filepath.Join(dir, name),
			Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port}, Routes: routes,
		})
		if err != nil {
			return err
		}
		servers = append(servers, s)
		s.Start()
	}
	whole := func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == len(servers) }
	for deadline := time.Now().Add(time.Minute); !slices.ContainsFunc(servers, whole); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("the cluster has elected no leader")
		}
	}
	return nil
}

// URLs are those of the three servers.
func URLs() (urls []string) {
	for _, s := range servers {
		urls = append(urls, s.ClientURL())
	}
	return urls
}

// Namespace returns one that no other test has.
func Namespace() string { return "test-" + strconv.FormatInt(namespaces.Add(1), 10) }

// Eventually polls until check returns nil, and else ends the test with its last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

package rig

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// NATSServer is one nats-server process with JetStream, which syncs every write.
type NATSServer struct {
	*Process
	Name    string
	Dir     string
	Address string
	single  bool // it is in no cluster
}

// Kill is kill -9, except that it never leaves a single server between writing a stream's
// settings and their checksum. Such a server starts without the stream and needs an operator,
// and a test of something else must not meet that by chance.
func (s *NATSServer) Kill() {
	s.t.Helper()
	s.Process.Kill()
	if !s.single {
		return
	}
	all, err := filepath.Glob(filepath.Join(Stream("*").Dir(s.Dir), "meta.inf"))
	Must(s.t, err)
	for _, path := range all {
		settings, err := os.ReadFile(path)
		Must(s.t, err)
		dir := filepath.Dir(path)
		key := sha256.Sum256([]byte(filepath.Base(dir)))
		sum := binary.LittleEndian.AppendUint64(nil, highwayhash.Sum64(settings, key[:]))
		Must(s.t, os.WriteFile(filepath.Join(dir, "meta.sum"), hex.AppendEncode(nil, sum), 0o600))
	}
}

// NATS is a single server or a cluster.
type NATS struct {
	Servers []*NATSServer
	t       T
}

// NewNATS writes the servers' configurations, each with extra added, and starts nothing.
func NewNATS(t T, count int, extra string) *NATS {
	t.Helper()
	program, err := natsBinary()
	Must(t, err)
	routes := make([]string, count)
	for i := range routes {
		routes[i] = "nats://" + Address(t)
	}
	cluster := &NATS{t: t}
	for i := range count {
		s := &NATSServer{Name: fmt.Sprintf("n%d", i), Dir: Dir(t), Address: Address(t), single: count == 1}
		text := fmt.Sprintf("server_name: %s\nlisten: %s\njetstream { store_dir: %q, sync_interval: always, max_file_store: 64GB }\n%s\n", s.Name, s.Address, s.Dir, extra)
		if count > 1 {
			// Unadvertised, so that a node which connects through a relay stays behind it.
			text += fmt.Sprintf("cluster { name: test, no_advertise: true, listen: %s, routes: [%s] }\n", strings.TrimPrefix(routes[i], "nats://"), strings.Join(routes, ", "))
		}
		path := filepath.Join(s.Dir, "nats.conf")
		Must(t, os.WriteFile(path, []byte(text), 0o600))
		s.Process = NewProcess(t, filepath.Join(s.Dir, "nats.log"), func() *exec.Cmd { return exec.Command(program, "-c", path) })
		cluster.Servers = append(cluster.Servers, s)
	}
	return cluster
}

// StartNATS returns servers that take connections. A cluster may have no leader yet.
func StartNATS(t T, count int) *NATS {
	t.Helper()
	cluster := NewNATS(t, count, "")
	cluster.Start()
	return cluster
}

// Start starts the servers that are not running.
func (c *NATS) Start() {
	c.t.Helper()
	for _, s := range c.Servers {
		if !s.Alive() {
			s.Launch()
		}
	}
	for _, s := range c.Servers {
		Eventually(c.t, time.Minute, "nats-server listens", func() bool {
			conn, err := net.Dial("tcp", s.Address)
			return err == nil && conn.Close() == nil
		})
	}
}

// URLs are those of all servers.
func (c *NATS) URLs() []string {
	var urls []string
	for _, s := range c.Servers {
		urls = append(urls, "nats://"+s.Address)
	}
	return urls
}

// Store is the nats option for a Config, with the given lines in its block.
func (c *NATS) Store(block ...string) string {
	return fmt.Sprintf("nats %s {\n%s\n}", strings.Join(c.URLs(), " "), strings.Join(block, "\n"))
}

// JetStream connects a plain client until the test ends.
func (c *NATS) JetStream(options ...nats.Option) jetstream.JetStream {
	c.t.Helper()
	conn, err := nats.Connect(strings.Join(c.URLs(), ","), append(options, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond))...)
	Must(c.t, err)
	c.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	Must(c.t, err)
	return js
}

// Leader waits until a stream has a leader, and returns it.
func (c *NATS) Leader(js jetstream.JetStream, stream string) (leader *NATSServer) {
	c.t.Helper()
	Eventually(c.t, time.Minute, stream+" has a leader", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		found, err := js.Stream(ctx, stream)
		for _, s := range c.Servers {
			if err == nil && found.CachedInfo().Cluster != nil && found.CachedInfo().Cluster.Leader == s.Name && s.Alive() {
				leader = s
			}
		}
		return leader != nil
	})
	return leader
}

package natsstore

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore/natstest"
	"github.com/scanmeter/scanmeter/integration/porttest"
)

var (
	versionMember = regexp.MustCompile(`"version":"[^"]*"`)
	peersMember   = regexp.MustCompile(`,"connect_urls":\[[^\]]*\]`)
)

// disguise returns the URL of a relay to the test cluster. It names no other server
// to its clients, and tells those that connect while old is set that it is NATS 2.11.11.
func disguise(t *testing.T, old *atomic.Bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(client net.Conn, old bool) {
		defer client.Close()
		server, err := net.Dial("tcp", strings.TrimPrefix(natstest.URLs()[0], "nats://"))
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		for lines := bufio.NewReader(server); err == nil; {
			var line string
			line, err = lines.ReadString('\n')
			if strings.HasPrefix(line, "INFO ") {
				line = peersMember.ReplaceAllString(line, "")
				if old {
					line = versionMember.ReplaceAllString(line, `"version":"2.11.11"`)
				}
			}
			_, _ = io.WriteString(client, line)
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, old.Load())
		}
	}()
	return "nats://" + listener.Addr().String()
}

func TestAnOldServerIsRefusedAfterAReconnect(t *testing.T) {
	t.Parallel()
	var old atomic.Bool
	s := openPrepared(t, Config{URLs: []string{disguise(t, &old)}, Namespace: natstest.Namespace()})
	old.Store(true)
	must(t, s.conn.ForceReconnect())
	natstest.Eventually(t, func() error { return says(preparation(t, s), "NATS 2.11.11") })
	must(t, says(s.Log().Append(t.Context(), []byte("appended")), "NATS 2.11.11"))
	s.Log().Send([]byte("sent"))
	must(t, s.conn.Flush())

	old.Store(false)
	must(t, s.conn.ForceReconnect())
	awaitPrepared(t, s)
	_, err := s.Log().Last(t.Context())
	wantError(t, "the end of a log that nothing reached", err, ledger.ErrMissing)
}

func TestANodeLeavesAnOldServerForAnother(t *testing.T) {
	t.Parallel()
	var firstIsOld, secondIsOld atomic.Bool
	first, second := disguise(t, &firstIsOld), disguise(t, &secondIsOld)
	s := openPrepared(t, Config{URLs: []string{first, second}, Namespace: natstest.Namespace()})
	// A reconnect goes to the server that is not in use, so that one is made old.
	firstIsOld.Store(s.conn.ConnectedUrl() != first)
	secondIsOld.Store(s.conn.ConnectedUrl() != second)
	must(t, s.conn.ForceReconnect())
	natstest.Eventually(t, func() error {
		if s.conn.Stats().Reconnects < 2 {
			return errors.New("the node has not left the old server")
		}
		return preparation(t, s)
	})
}

func TestTheCauseOfAFailedLookupLeavesOutOurOwnPort(t *testing.T) {
	t.Parallel()
	down := porttest.Address(t).String()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", down)
	}}
	conn := openPrepared(t, Config{URLs: natstest.URLs(), Namespace: natstest.Namespace()}).conn
	_, failure := resolver.LookupHost(t.Context(), "nats.invalid.")
	must(t, says(failure, "->"+down))
	var s Store
	s.noteFailedTry(conn, failure)
	if cause := (*s.failedTries.Load())[0]; !strings.Contains(cause, " udp "+down+": ") {
		t.Errorf("the cause should name the name server alone: %s", cause)
	}
}

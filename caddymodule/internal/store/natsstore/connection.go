package natsstore

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

// leastPayload is the server's default, which entries and the directory's pages are sized for.
const leastPayload = 1 << 20

// connect begins to connect, and goes on trying for as long as the store is open.
func (s *Store) connect(options []nats.Option) (err error) {
	connected := func(conn *nats.Conn) {
		s.trouble.Store(nil)
		s.failedTries.Store(nil)
		s.logger.Info("connected to NATS", zap.String("server", conn.ConnectedServerName()))
	}
	options = append(options,
		nats.Name("scanmeter"), nats.CustomInboxPrefix(s.subject("inbox")),
		// Nothing is buffered while disconnected: the ledger repeats what matters.
		nats.ReconnectBufSize(-1), nats.MaxReconnects(-1), nats.RetryOnFailedConnect(true), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(retryPause), nats.Timeout(attemptWithin), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			s.trouble.Store(nil)
			s.logger.Warn("disconnected from NATS", zap.Error(err))
			s.interrupt()
		}),
		nats.ConnectHandler(connected),
		nats.ReconnectHandler(func(conn *nats.Conn) {
			connected(conn)
			s.interrupt()
		}),
		nats.ReconnectErrHandler(s.noteFailedTry),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			// A refused login or subject is reported at every retry.
			last := s.trouble.Swap(&err)
			if last == nil || (*last).Error() != err.Error() {
				s.logger.Warn("NATS reports an error", zap.Error(err))
			}
		}),
	)
	if s.embedded == nil {
		// A server that is paused or cut off is left within a few seconds.
		options = append(options, nats.PingInterval(time.Second), nats.MaxPingsOutstanding(2), nats.FlusherTimeout(attemptWithin))
	}
	s.conn, err = nats.Connect(strings.Join(s.config.URLs, ","), options...)
	if err != nil {
		return fmt.Errorf("connecting to NATS: %w", err)
	}
	if s.config.Domain != "" {
		s.js, err = jetstream.NewWithDomain(s.conn, s.config.Domain)
	} else {
		s.js, err = jetstream.New(s.conn)
	}
	return err
}

// noteFailedTry keeps why the latest tries failed, one for each server. The tries go round the
// servers, so one that is down does not hide why another refuses, and an old cause drops out.
func (s *Store) noteFailedTry(conn *nats.Conn, err error) {
	causes := []string{withoutOwnAddress(err)}
	if earlier := s.failedTries.Load(); earlier != nil {
		causes = append(causes, *earlier...)
	}
	causes = causes[:min(len(causes), len(conn.Servers()))]
	s.failedTries.Store(&causes)
}

// ownAddress matches our end of a connection in an error such as "read udp 10.0.0.1:54321->10.0.0.2:53".
var ownAddress = regexp.MustCompile(`\S+->`)

// withoutOwnAddress words a failed try. Each has a new local port, which would make the same cause look new in the log.
func withoutOwnAddress(err error) string { return ownAddress.ReplaceAllString(err.Error(), "") }

// interrupt tells the ledger that it may have missed entries.
func (s *Store) interrupt() {
	s.silentSince.Store(nil)
	if interrupted := s.interrupted.Load(); interrupted != nil {
		(*interrupted)()
	}
}

// checkConnection says why the store cannot be used through the present connection.
// A reconnect can lead to another server, so the answer is never kept.
func (s *Store) checkConnection() error {
	if !s.conn.IsConnected() {
		return s.explain("not connected to NATS")
	}
	return checkServer(s.conn.ConnectedServerVersion(), s.conn.MaxPayload())
}

// leaveUnfitServer dials again if the server cannot keep the store, and the node knows of another.
func (s *Store) leaveUnfitServer() {
	if err := s.checkConnection(); err != nil && s.conn.IsConnected() && len(s.conn.Servers()) > 1 {
		s.logger.Warn("the node tries another server", zap.String("server", s.conn.ConnectedServerName()), zap.Error(err))
		_ = s.conn.ForceReconnect() // it fails only once the store is closed
	}
}

// checkServer says why a server cannot keep the store.
//
// NATS 2.11.12 and 2.12.4 are the first releases of their lines with a set of fixes that
// the log relies on. Before them a server could vote twice in one Raft term, lose pending
// writes as it synced, and forget a stream's last sequence when the stream was purged.
func checkServer(version string, maxPayload int64) error {
	var major, minor, patch int
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch); err != nil {
		return nats.ErrDisconnected // the version is empty while there is no connection
	}
	before := func(release ...int) bool { return slices.Compare([]int{major, minor, patch}, release) < 0 }
	switch {
	case before(2, 11, 12), !before(2, 12, 0) && before(2, 12, 4):
		return fmt.Errorf("the server is NATS %s, which can lose stored entries; upgrade it to 2.11.12 or a later 2.11, or to 2.12.4 or later", version)
	case maxPayload < leastPayload:
		return fmt.Errorf("the server's max_payload is %d bytes; raise it to at least %d", maxPayload, leastPayload)
	}
	return nil
}

// explain returns an error with the summary, and with the last known causes.
func (s *Store) explain(summary string) error {
	if causes := s.failedTries.Load(); causes != nil {
		distinct := slices.Compact(slices.Sorted(slices.Values(*causes)))
		return fmt.Errorf("%s: %s", summary, strings.Join(distinct, "; "))
	}
	if trouble := s.trouble.Load(); trouble != nil {
		return fmt.Errorf("%s: %w", summary, *trouble)
	}
	return errors.New(summary)
}

// CheckDescriptors fails if NATS seems unable to open a file. What it cannot read may then be sound.
// An external server does not tell, but it needs a descriptor to greet a new connection too.
func (s *Store) CheckDescriptors() error {
	if s.embedded != nil {
		return s.embedded.tryDisk()
	}
	options, err := s.config.security()
	if err != nil {
		return err
	}
	trial, err := nats.Connect(strings.Join(s.config.URLs, ","), append(options, nats.Timeout(attemptWithin), nats.NoReconnect())...)
	if err == nil {
		trial.Close()
	}
	if errors.Is(err, os.ErrDeadlineExceeded) { // any other refusal is an answer
		return fmt.Errorf("it takes no new connection: %w", err)
	}
	return nil
}

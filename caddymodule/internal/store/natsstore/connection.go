package natsstore

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

const (
	// Before 2.11 a stream's new leader answers reads before it has applied all that the old one stored.
	leastMajor, leastMinor = 2, 11
	// leastPayload is the server's default, which entries and the directory's pages are sized for.
	leastPayload = 1 << 20
)

func (s *Store) connect(options []nats.Option) (err error) {
	connected := func(conn *nats.Conn) {
		s.trouble.Store(nil)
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
		nats.ReconnectHandler(func(conn *nats.Conn) {
			connected(conn)
			s.interrupt()
		}),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { s.trouble.Store(&err) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			// A refused login or subject is reported at every retry.
			if last := s.trouble.Swap(&err); last == nil || (*last).Error() != err.Error() {
				s.logger.Warn("NATS reports an error", zap.Error(err))
			}
		}),
	)
	if s.embedded == nil {
		// A server that is paused or cut off is left within a few seconds.
		options = append(options, nats.PingInterval(time.Second), nats.MaxPingsOutstanding(2), nats.FlusherTimeout(attemptWithin), nats.ConnectHandler(connected))
	}
	if s.conn, err = nats.Connect(strings.Join(s.config.URLs, ","), options...); err != nil {
		return fmt.Errorf("connecting to NATS: %w", err)
	}
	if s.config.Domain != "" {
		s.js, err = jetstream.NewWithDomain(s.conn, s.config.Domain)
	} else {
		s.js, err = jetstream.New(s.conn)
	}
	return err
}

func (s *Store) interrupt() {
	s.silentSince.Store(nil)
	if interrupted := s.interrupted.Load(); interrupted != nil {
		(*interrupted)()
	}
}

// checkServer says why a server cannot keep the store.
func checkServer(version string, maxPayload int64) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return nats.ErrDisconnected // which leaves the version empty
	}
	switch {
	case major < leastMajor || major == leastMajor && minor < leastMinor:
		return fmt.Errorf("the server is NATS %s; upgrade it to %d.%d or later", version, leastMajor, leastMinor)
	case maxPayload < leastPayload:
		return fmt.Errorf("the server's max_payload is %d bytes; raise it to at least %d", maxPayload, leastPayload)
	}
	return nil
}

// noteSilence moves to another server once the log has been silent for longer than
// an election. A server that is cut off from its peers still answers pings.
func (s *Store) noteSilence(silent bool) {
	switch since := s.silentSince.Load(); {
	case !silent || !s.conn.IsConnected():
		s.silentSince.Store(nil)
	case since == nil:
		s.silentSince.Store(new(time.Now()))
	case time.Since(*since) > electionWithin-attemptWithin && len(s.conn.Servers()) > 1:
		s.silentSince.Store(nil)
		s.logger.Warn("the log does not answer through this server, so another is tried", zap.String("server", s.conn.ConnectedServerName()))
		_ = s.conn.ForceReconnect() // it fails only once the store is closed
	}
}

func (s *Store) cause(summary string) error {
	if trouble := s.trouble.Load(); trouble != nil {
		return fmt.Errorf("%s: %w", summary, *trouble)
	}
	return errors.New(summary)
}

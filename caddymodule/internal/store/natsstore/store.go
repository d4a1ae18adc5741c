package natsstore

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

const (
	// attemptWithin bounds one request. A request that meets an election gets no answer at all.
	attemptWithin = 2 * time.Second
	retryPause    = 200 * time.Millisecond
	// electionWithin is how long a stream may be without a leader while its servers are sound.
	electionWithin = 15 * time.Second
)

// Store is one node's connection. It is usable at once: until NATS has been
// reached and the streams exist, every call fails and says why.
type Store struct {
	config   Config
	logger   *zap.Logger
	embedded *embedded
	conn     *nats.Conn
	js       jetstream.JetStream

	stop    context.CancelFunc
	running sync.WaitGroup

	streams     atomic.Pointer[streams]
	prepared    chan struct{}
	trouble     atomic.Pointer[error] // why the streams are not prepared, or the connection is down
	interrupted atomic.Pointer[func()]
	silentSince atomic.Pointer[time.Time] // when the log stopped answering through this server
}

// Open starts the embedded server or begins to connect.
func Open(config Config, logger *zap.Logger) (*Store, error) {
	config.Namespace = cmp.Or(config.Namespace, DefaultNamespace)
	s := &Store{config: config, logger: logger, prepared: make(chan struct{})}
	options, err := config.security()
	if err != nil {
		return nil, err
	}
	if config.Embedded() {
		if s.embedded, err = startEmbedded(config.DataDir, logger); err != nil {
			return nil, err
		}
		options = append(options, nats.InProcessServer(s.embedded.server))
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	if err = s.connect(options); err != nil {
		s.Close()
		return nil, err
	}
	s.running.Go(func() { s.prepareLoop(ctx) })
	return s, nil
}

// Close disconnects, and stops the embedded server.
func (s *Store) Close() {
	s.stop()
	s.running.Wait()
	if s.conn != nil {
		s.conn.Close()
	}
	if s.embedded != nil {
		s.embedded.stop()
	}
}

func (s *Store) subject(name string) string { return s.config.Namespace + "." + name }

// ready waits for the streams, and fails at once while there is no connection.
func (s *Store) ready(ctx context.Context) (*streams, error) {
	if !s.conn.IsConnected() {
		return nil, s.cause("not connected to NATS")
	}
	if all := s.streams.Load(); all != nil {
		return all, nil
	}
	select {
	case <-s.prepared:
		return s.streams.Load(), nil
	case <-ctx.Done():
		return nil, s.cause("the streams are not set up")
	}
}

// Codes of the JetStream API that the client library has no name for.
const (
	codeUnavailable       jetstream.ErrorCode = 10008
	codeNotClustered      jetstream.ErrorCode = 10074
	codeStreamOffline     jetstream.ErrorCode = 10118
	codeNoTier            jetstream.ErrorCode = 10120
	codeDuplicateBusy     jetstream.ErrorCode = 10158
	codeWrongSequenceBusy jetstream.ErrorCode = 10164
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	var api *jetstream.APIError
	for _, code := range codes {
		if errors.As(err, &api) && api.ErrorCode == code {
			return true
		}
	}
	return false
}

// isConflict reports a failed expectation of a sequence, which one replica and three report differently.
func isConflict(err error) bool {
	return hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, codeWrongSequenceBusy)
}

// answered reports a result or a refusal, which asking again would not change.
func answered(err error) bool {
	var refusal *jetstream.APIError
	return err == nil || errors.As(err, &refusal) && !hasCode(err, codeUnavailable, codeStreamOffline, codeDuplicateBusy) || errors.Is(err, nats.ErrMaxPayload)
}

// insist asks again, without giving up on the earlier requests, until one is
// answered. So it has its answer soon after an election, and also from a slow server.
func insist[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type reply struct {
		value T
		err   error
	}
	replies := make(chan reply)
	ask := func() {
		value, err := read(ctx)
		select {
		case replies <- reply{value, err}:
		case <-ctx.Done():
		}
	}
	again := time.NewTicker(2 * retryPause)
	defer again.Stop()
	go ask()
	for last := (reply{}); ; {
		select {
		case last = <-replies:
			if answered(last.err) {
				return last.value, last.err
			}
		case <-again.C:
			go ask()
		case <-ctx.Done():
			return last.value, cmp.Or(last.err, ctx.Err())
		}
	}
}

// persist repeats a request that is safe to repeat until the server has answered
// it, with a result or a refusal, or until ctx or the time of an election is over.
func persist[T any](ctx context.Context, s *Store, request func(context.Context, *streams) (T, error)) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, electionWithin)
	defer cancel()
	for {
		attempt, cancel := context.WithTimeout(ctx, attemptWithin)
		var all *streams
		if all, err = s.ready(attempt); err == nil {
			value, err = request(attempt, all)
		}
		cancel()
		if answered(err) {
			return value, err
		}
		select {
		case <-ctx.Done():
			return value, err
		case <-time.After(retryPause):
		}
	}
}

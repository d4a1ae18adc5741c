package natsstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/store/disk"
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

	// stalls has nil for a stream that takes writes.
	stalls [roles]atomic.Pointer[stall]

	streams     atomic.Pointer[streams]
	prepared    chan struct{}             // closed once streams is set
	trouble     atomic.Pointer[error]     // why the streams are not prepared, or what NATS last reported
	failedTries atomic.Pointer[[]string]  // why the latest tries to connect failed, newest first; nil while connected
	interrupted atomic.Pointer[func()]    // called when the connection drops or returns
	silentSince atomic.Pointer[time.Time] // when the log stopped answering reads through this server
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
		s.embedded, err = s.startEmbedded()
		if err != nil {
			return nil, err
		}
		options = append(options, nats.InProcessServer(s.embedded))
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	if err := s.connect(options); err != nil {
		s.Close()
		return nil, err
	}
	s.js = watchedWrites{s.js, s}
	s.running.Go(func() { s.prepareLoop(ctx) })
	s.running.Go(func() { s.watch(ctx) })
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
		s.embedded.close()
	}
}

func (s *Store) subject(name string) string { return s.config.Namespace + "." + name }

// ready waits for the streams, and fails at once while there is no connection to a server that can keep them.
func (s *Store) ready(ctx context.Context) (*streams, error) {
	if err := s.checkConnection(); err != nil {
		return nil, err
	}
	if all := s.streams.Load(); all != nil {
		return all, nil
	}
	select {
	case <-s.prepared:
		return s.streams.Load(), nil
	case <-ctx.Done():
		return nil, s.explain("the streams are not set up")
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
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, api.ErrorCode)
}

// isConflict reports whether a write was refused because another came first.
// A replicated stream has a second code for that.
func isConflict(err error) bool {
	return hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, codeWrongSequenceBusy)
}

// answered reports whether a request got a result, or a refusal that asking again would not change.
func answered(err error) bool {
	if err == nil || errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, disk.ErrNoRoom) || errors.As(err, new(noBucket)) {
		return true
	}
	return errors.As(err, new(*jetstream.APIError)) && !hasCode(err, codeUnavailable, codeStreamOffline, codeDuplicateBusy)
}

// firstAnswer sends a read again and again, keeps waiting for the earlier ones, and returns
// the first answer. A plain retry would need a timeout, and a short one fails on a slow
// server while a long one is late after an election.
func firstAnswer[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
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

// retry repeats a request until the server has answered it, with a result or a refusal,
// or until ctx or the time of an election is over. The request must be safe to repeat.
func retry[T any](ctx context.Context, s *Store, request func(context.Context, *streams) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, electionWithin)
	defer cancel()
	var last error // it names the cause, which the context's error does not
	value, _ := backoff.Retry(ctx, func() (value T, err error) {
		attempt, cancel := context.WithTimeout(ctx, attemptWithin)
		defer cancel()
		all, err := s.ready(attempt)
		if err == nil {
			value, err = request(attempt, all)
		}
		last = err
		if answered(err) {
			return value, nil
		}
		return value, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(retryPause)))
	return value, last
}

// retryOn is retry for a request to one stream.
func retryOn[T any](ctx context.Context, s *Store, r role, request func(context.Context, jetstream.Stream) (T, error)) (T, error) {
	return retry(ctx, s, func(ctx context.Context, all *streams) (value T, _ error) {
		if err := all.lacks(r); err != nil {
			return value, err
		}
		return request(ctx, all.of[r])
	})
}

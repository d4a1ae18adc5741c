package ledger

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// AdmitWithin is how long the ledger gets to admit a request.
	AdmitWithin = 3 * time.Second
	// SettleWithin is how long it gets to settle one: long enough for an election.
	SettleWithin = 15 * time.Second

	stepEvery = 100 * time.Millisecond
	// defaultSnapshotEvery bounds what a starting node replays.
	defaultSnapshotEvery = 4 << 20
)

// ErrUnknown means that a command had no result in time.
var ErrUnknown = errors.New("the ledger did not answer in time")

// Config is what a Ledger is made of.
type Config struct {
	Log    Log
	Logger *zap.Logger
	// Reader decodes what the log holds.
	Reader quota.Reader
	// Sole says that no other node can be using the log.
	Sole bool
	// SnapshotEvery is the least weight of log between snapshots; 0 is the default.
	SnapshotEvery int64
	// NewestEvent, if set, returns the highest number on the usage stream. A node does not
	// join a log that has made fewer events, which is all that shows of some losses.
	NewestEvent func(context.Context) (quota.EventNumber, error)
	// Changed is told of directory pages that changed, or with nil that any may have.
	// It runs under the ledger's lock, as does Work.
	Changed func([]quota.Page)
	// Work is told that jobs or webhooks may be due.
	Work func()
}

// Ledger drives a Replica. It is safe for concurrent use.
type Ledger struct {
	config  Config
	started time.Time
	stop    context.CancelFunc
	running sync.WaitGroup

	sendNow     chan struct{}
	syncNow     chan struct{}
	repeats     chan []byte
	snapshotNow chan struct{}

	left           <-chan struct{}
	leave          context.CancelFunc
	snapshotsTaken chan struct{}

	mu      sync.Mutex
	replica *Replica
	follower
	appendErr error // why the batch in flight was not taken, if the log said
	appends   uint64
	// snapshotWeight is the log's at the last snapshot that this node took or loaded.
	snapshotWeight int64
}

// NewNonce returns a random nonce that is not 0.
func NewNonce() quota.Nonce {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	return quota.Nonce(binary.BigEndian.Uint64(random[:]) | 1)
}

// Start returns at once. The ledger serves when it has caught up with the log.
func Start(config Config) *Ledger {
	if config.SnapshotEvery == 0 {
		config.SnapshotEvery = defaultSnapshotEvery
	}
	ctx, stop := context.WithCancel(context.Background())
	member, leave := context.WithCancel(ctx)
	l := &Ledger{
		config: config, started: time.Now(), stop: stop, left: member.Done(), leave: leave, snapshotsTaken: make(chan struct{}),
		sendNow: make(chan struct{}, 1), syncNow: make(chan struct{}, 1), repeats: make(chan []byte, 1), snapshotNow: make(chan struct{}, 1),
		replica:  NewReplica(NewNonce, config.Sole),
		follower: follower{early: map[uint64]quota.Record{}, unreachable: errors.New("the node is starting")},
	}
	l.replica.Name = processName()
	l.replica.Load(config.Reader.New(), l.now())
	config.Log.Follow(l.stored, l.interrupted)
	l.running.Go(func() { l.sendLoop(ctx) })
	l.running.Go(func() { l.stepLoop(ctx) })
	l.running.Go(func() { l.repeatLoop(ctx) })
	l.running.Go(func() { l.syncLoop(ctx) })
	l.running.Go(func() { l.snapshotLoop(ctx) })
	return l
}

// processName is what other nodes call this one when it holds an upgrade back.
func processName() string {
	host, _ := os.Hostname() // the process id alone is still of use
	return fmt.Sprintf("%s (pid %d)", host, os.Getpid())
}

func (l *Ledger) now() time.Duration { return time.Since(l.started) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Submit sends a command on its way.
func (l *Ledger) Submit(command quota.Command, options Options) *Call {
	l.mu.Lock()
	defer l.sendAndUnlock()
	return l.replica.Submit(command, options, l.now())
}

// Do waits for a command's result. Its error says why there was none in time;
// the command may then still take effect, as [Options] describes.
func (l *Ledger) Do(command quota.Command, within time.Duration) (quota.Result, error) {
	call := l.Submit(command, Options{Within: within})
	result := call.Result()
	if result.Outcome != quota.Unknown || call.Err() != nil {
		return result, call.Err()
	}
	if cause := l.Ready(); cause != nil {
		return result, fmt.Errorf("%w: %w", ErrUnknown, cause)
	}
	return result, ErrUnknown
}

// Barrier returns once this node has applied all that any node had when it was called.
func (l *Ledger) Barrier() error {
	_, err := l.Do(&quota.Announce{}, AdmitWithin)
	return err
}

// Announce makes every node drop its cached copy of the given directory pages.
func (l *Ledger) Announce(pages []quota.Page) error {
	call := l.Submit(&quota.Announce{Pages: pages}, Options{Within: SettleWithin, Binding: true})
	if call.Result().Outcome == quota.Unknown {
		return ErrUnknown
	}
	return nil
}

// View calls read with the state, and with how far the log's clock has at least
// run since its last entry. All commands wait meanwhile.
func (l *Ledger) View(read func(state *quota.State, ahead time.Duration)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	read(l.replica.State(), l.replica.Ahead(l.now()))
}

// Query is View for one value.
func Query[T any](l *Ledger, read func(*quota.State) T) (value T) {
	l.View(func(state *quota.State, _ time.Duration) { value = read(state) })
	return value
}

// sendAndUnlock ends every step that may have given the replica something to send.
func (l *Ledger) sendAndUnlock() {
	due := l.replica.Due()
	l.mu.Unlock()
	if due {
		signal(l.sendNow)
	}
}

// sendLoop is a goroutine of its own, since a write to a server that has stopped reading blocks.
func (l *Ledger) sendLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-l.sendNow:
		}
		// Requests that are ready to run get to join the batch, and share its fsync. On an idle node this takes no time.
		runtime.Gosched()
		switch entry, repeat := l.outgoing(); {
		case entry == nil:
		case !repeat:
			l.config.Log.Send(entry)
		default:
			select {
			case l.repeats <- entry:
			default:
			}
		}
	}
}

func (l *Ledger) outgoing() (entry []byte, repeat bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A log's name is stored before anything is counted in it.
	if l.trusted && (l.claimed || l.replica.Incarnation() == 0) {
		if entry, repeat = l.replica.Outgoing(l.now()); entry != nil {
			l.appends++
		}
	}
	return entry, repeat
}

func (l *Ledger) stepLoop(ctx context.Context) {
	ticker := time.NewTicker(stepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		l.mu.Lock()
		l.replica.Expire(l.now())
		l.mu.Unlock()
		signal(l.sendNow) // for ticks and repeats
	}
}

// repeatLoop appends what was sent and not seen again. The entry or its echo may be what was lost.
func (l *Ledger) repeatLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case entry := <-l.repeats:
			attempt, cancel := context.WithTimeout(ctx, tickEvery)
			err := l.config.Log.Append(attempt, entry)
			cancel()
			l.mu.Lock()
			l.appendErr = err
			l.mu.Unlock()
			signal(l.syncNow)
		}
	}
}

// Ready returns nil while the node can admit, and else why it cannot.
func (l *Ledger) Ready() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	stalled := l.replica.Stalled(l.now()) > AdmitWithin
	switch {
	case l.replica.Closed():
		return errors.New("the node has left the log")
	case l.refusal != nil:
		return l.refusal
	case l.unreachable != nil:
		return l.unreachable
	case stalled && l.appendErr != nil:
		return fmt.Errorf("the log takes no entries: %w", l.appendErr)
	case stalled:
		return errors.New("the log takes no entries")
	case !l.trusted || !l.claimed || l.replica.Incarnation() == 0:
		return errors.New("the node is joining the log")
	}
	return nil
}

// Status is a ledger's progress.
type Status struct {
	Applied uint64
	Lag     uint64 // entries that the log had and this node had not, when it last asked
	Appends uint64 // entries that this node has offered
	Totals  quota.Totals

	Version quota.Version       // the log's active version
	Offered quota.Version       // the highest that any live node can follow
	Behind  []quota.NodeVersion // the nodes that keep Version below Offered
}

// Status does not touch the log.
func (l *Ledger) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.replica.State()
	return Status{
		Applied: state.Seq(), Lag: max(l.newest, state.Seq()) - state.Seq(), Appends: l.appends, Totals: state.Totals(),
		Version: state.Version(), Offered: state.Offered(), Behind: state.Behind(state.Offered()),
	}
}

// Close sends what is queued, refunds included, ends the incarnation and stops.
// If the log is unreachable it gives up after SettleWithin, or sooner with nothing to send.
func (l *Ledger) Close() {
	begun := time.Now()
	for done := false; !done; time.Sleep(5 * time.Millisecond) {
		l.mu.Lock()
		l.replica.Close()
		patience := tickEvery
		if l.replica.Busy() && l.replica.Incarnation() != 0 {
			patience = SettleWithin
		}
		if done = l.replica.Closed() || time.Since(begun) > patience; done {
			l.replica.Abort()
		}
		l.sendAndUnlock()
	}
	// A sole node saves itself the replay at its next start.
	l.View(func(state *quota.State, _ time.Duration) {
		if l.config.Sole && l.trusted && state.Weight()-l.snapshotWeight > l.config.SnapshotEvery/16 {
			signal(l.snapshotNow)
		}
	})
	// Nobody else takes a snapshot that fell to this node.
	l.leave()
	select {
	case <-l.snapshotsTaken:
	case <-time.After(AdmitWithin):
	}
	l.stop()
	l.running.Wait()
}

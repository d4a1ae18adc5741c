package natsstore

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/disk"
)

const (
	embeddedReadyWithin = time.Minute
	lockFile            = "scanmeter.lock"
)

var errStreamNotOpened = errors.New("NATS could not open a stream")

// embedded is a nats-server that opens no port and syncs every write.
//
// After one failed write NATS takes nothing more on that stream, and it does not notice
// that its files are deleted. There is one remedy for both: the server is stopped, and started
// again as soon as that can work. Every start first inspects the files, and reports what they lack.
type embedded struct {
	dir      string
	streams  [roles]streamDir
	logger   *zap.Logger
	problems *problem.Board
	guard    *disk.Guard
	witness  witness

	server       atomic.Pointer[server.Server] // nil while it is stopped
	failure      atomic.Pointer[error]         // why it must be started again, or has not started
	readFailures atomic.Int64

	// newestBlocks has the newest block that each stream has been seen with since the server
	// started. NATS removes a block only once there is a newer one, so to find an older one is a loss.
	newestBlocks [roles]atomic.Int64

	// Only the goroutine that starts and watches the server uses the rest.
	lock           *flock.Flock
	ownFiles       map[string]os.FileInfo // the lock and the witness, as they were opened
	sizeBeforeLoss [roles]int64           // in bytes, of a stream that lost files while it ran
	notes          map[string]bool        // the paths of the notes on the board
}

func (s *Store) startEmbedded() (*embedded, error) {
	dir := s.config.DataDir
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("data_dir: %w", err)
	}
	e := &embedded{
		dir: dir, logger: s.logger, problems: s.config.Problems, guard: disk.NewGuard(dir),
		lock: flock.New(filepath.Join(dir, lockFile)), notes: map[string]bool{},
	}
	for r := range roles {
		e.streams[r] = newStreamDir(dir, s.layout(r).Name)
	}
	started, err := e.start(plainBlocks)
	if err != nil {
		e.close()
		return nil, err
	}
	e.server.Store(started)
	e.reportNotes()
	return e, nil
}

// InProcessConn connects to the server that is running now.
func (e *embedded) InProcessConn() (net.Conn, error) {
	if running := e.server.Load(); running != nil {
		return running.InProcessConn()
	}
	return nil, errors.New("the embedded server is stopped")
}

// start inspects the streams to the given depth, and starts a server on all of them.
// The node can connect to it once the caller has put it into e.server.
func (e *embedded) start(read depth) (*server.Server, error) {
	if err := e.openOwnFiles(); err != nil {
		return nil, err
	}
	started, err := e.inspectAndRun(read)
	if err != nil {
		return nil, fmt.Errorf("starting the embedded NATS server in %s: %w", e.dir, err)
	}
	return started, nil
}

// inspectAndRun starts the server as often as that helps. When NATS meets an unsound
// block it cuts that block, and gives up on the stream until its next start.
func (e *embedded) inspectAndRun(read depth) (started *server.Server, _ error) {
	// unsoundBefore is how many unsound blocks the last inspection of all blocks has found.
	unsoundBefore := math.MaxInt
	for {
		found, unsound, err := e.inspectAll(read)
		if err == nil {
			started, err = e.run(found)
		}
		if !errors.Is(err, errStreamNotOpened) || unsound >= unsoundBefore {
			return started, err
		}
		if read == allBlocks {
			unsoundBefore = unsound
		}
		read = allBlocks // the cause may be in a block that was not read
	}
}

// openOwnFiles takes the lock and opens the witness, unless it has them already.
// NATS does not lock its store, and two servers would ruin it.
func (e *embedded) openOwnFiles() error {
	if e.ownFiles != nil && e.checkOwnFiles() == nil {
		return nil
	}
	_ = e.lock.Unlock() // closing its file releases it in any case
	locked, err := e.lock.TryLock()
	if err != nil {
		return fmt.Errorf("locking data_dir %s: %w", e.dir, err)
	}
	if !locked {
		return fmt.Errorf("data_dir %s is in use by another process; give each node its own, or let them share an external NATS", e.dir)
	}
	err = e.witness.open(e.dir)
	if errors.Is(err, errWitnessDamaged) {
		err = e.note(witnessFile, witnessFile+" was damaged, so it is unknown whether the streams have lost their last messages")
	}
	if err != nil {
		return fmt.Errorf("data_dir: %w", err)
	}
	opened := map[string]os.FileInfo{}
	for _, name := range []string{lockFile, witnessFile} {
		path := filepath.Join(e.dir, name)
		opened[path], err = os.Stat(path)
		if err != nil {
			return fmt.Errorf("data_dir: %w", err)
		}
	}
	e.ownFiles = opened
	return nil
}

// checkOwnFiles fails if the lock or the witness is not the file that was opened.
func (e *embedded) checkOwnFiles() error {
	for path, opened := range e.ownFiles {
		now, err := os.Stat(path)
		if err != nil || !os.SameFile(now, opened) {
			return fmt.Errorf("%s has been deleted or replaced", path)
		}
	}
	return nil
}

// inspectAll inspects every stream, and counts the unsound blocks. It notes what a stream
// has lost, and accepts that. The log's end stays on record: checkLogEnd refuses a shorter log.
func (e *embedded) inspectAll(read depth) (found [roles]inspection, unsound int, err error) {
	for r := range roles {
		found[r], err = e.inspect(r, read)
		if err != nil {
			return found, 0, err
		}
		unsound += found[r].unsound
		stream, reached := e.streams[r].stream(), e.witness.reached(r)
		switch {
		case r == roleLog:
			err = e.witness.reset(r, reached) // this writes the file, if it is new
		case found[r].endIsDamaged:
			err = e.witness.reset(r, found[r].highest)
		case found[r].highest < reached:
			what := fmt.Sprintf("stream %s has lost messages: it had reached number %d, and its files end at %d", stream, reached, found[r].highest)
			err = e.note(fmt.Sprintf("%s-end-%d", stream, reached), what)
			if err == nil {
				err = e.witness.reset(r, found[r].highest)
			}
		case found[r].size < e.sizeBeforeLoss[r]:
			err = e.note(fmt.Sprintf("%s-files-%d", stream, reached), fmt.Sprintf("stream %s has lost messages: a file of it was deleted or cut", stream))
		}
		if err != nil {
			return found, 0, err
		}
		e.sizeBeforeLoss[r] = 0
	}
	return found, unsound, nil
}

// run starts a server, and checks that it has opened every stream that was found.
func (e *embedded) run(found [roles]inspection) (*server.Server, error) {
	ns, err := server.NewServer(&server.Options{
		ServerName: "scanmeter", NoSigs: true, DontListen: true,
		JetStream: true, StoreDir: e.dir, SyncAlways: true,
		// By default the streams' caps must fit into what is free at each start,
		// so a filling disk would keep a store from opening.
		JetStreamMaxStore: 1 << 60, JetStreamMaxMemory: 1 << 20,
	})
	if err != nil {
		return nil, err
	}
	e.failure.Store(nil)
	ns.SetLogger(serverLog{SugaredLogger: e.logger.Sugar(), fail: e.fail, readFailures: &e.readFailures}, false, false)
	ns.Start()
	err = e.failed()
	if err == nil && !ns.ReadyForConnections(embeddedReadyWithin) {
		err = errors.New("it did not become ready")
	}
	for r, dir := range e.streams {
		if err == nil && found[r].hasSettings && ns.Healthz(&server.HealthzOptions{Account: server.DEFAULT_GLOBAL_ACCOUNT, Stream: dir.stream()}).Error != "" {
			err = fmt.Errorf("%w, %s; the lines that it has logged say why", errStreamNotOpened, dir.stream())
		}
	}
	if err != nil {
		shutDown(ns)
		return nil, err
	}
	for r, dir := range e.streams {
		indexes, _ := dir.blocks() // without them, the first look finds out
		e.newestBlocks[r].Store(int64(slices.Max(append(indexes, 0))))
	}
	return ns, nil
}

// fail asks for a restart. The first cause is kept.
func (e *embedded) fail(cause error) { e.failure.CompareAndSwap(nil, &cause) }

// failed returns why the server must be started again, or nil.
func (e *embedded) failed() error {
	if cause := e.failure.Load(); cause != nil {
		return *cause
	}
	return nil
}

// confirm is called for a stored entry before the ledger sees it. It checks that the entry
// went into a file that still exists, and records it in the witness. It syncs nothing.
func (e *embedded) confirm(seq uint64) error {
	err := e.checkLogBlock()
	if err == nil {
		err = e.witness.advance(roleLog, seq)
	}
	if err != nil {
		e.fail(err)
	}
	return err
}

// checkLogBlock fails if the block that the log writes to is gone.
func (e *embedded) checkLogBlock() error {
	dir, known := e.streams[roleLog], int(e.newestBlocks[roleLog].Load())
	if !missing(dir.block(known)) && missing(dir.block(known+1)) {
		return nil
	}
	indexes, err := dir.blocks()
	switch {
	case err != nil: // being out of descriptors is no loss
		return nil
	case len(indexes) == 0 || indexes[0] < known:
		return fmt.Errorf("%w: its newest file in %s has been deleted", ledger.ErrLost, dir)
	}
	e.newestBlocks[roleLog].Store(int64(indexes[0]))
	return nil
}

// checkLogEnd fails if the log ends before an entry that the witness had recorded.
func (e *embedded) checkLogEnd(end, reached uint64) error {
	if end >= reached {
		return nil
	}
	if end == 0 {
		return fmt.Errorf("%w: it had reached entry %d, and the log is empty, so its file is damaged or has been deleted", ledger.ErrLost, reached)
	}
	return fmt.Errorf("%w after entry %d: it had reached entry %d, says %s (to go on without the charges in between, stop this node and delete that file)",
		ledger.ErrLost, end, reached, filepath.Join(e.dir, witnessFile))
}

func shutDown(ns *server.Server) {
	ns.Shutdown()
	ns.WaitForShutdown()
}

// stop stops the server, if it runs, and keeps the lock.
func (e *embedded) stop() {
	running := e.server.Swap(nil)
	if running != nil {
		shutDown(running)
	}
}

func (e *embedded) close() {
	e.stop()
	e.witness.close()
	_ = e.lock.Unlock() // closing its file releases it in any case
}

package natsstore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"go.uber.org/zap"
)

const embeddedReadyWithin = time.Minute

// embedded is a nats-server that opens no port and syncs every write.
type embedded struct {
	server *server.Server
	log    *serverLog
	lock   *flock.Flock
}

func startEmbedded(dir string, logger *zap.Logger) (*embedded, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("data_dir: %w", err)
	}
	// NATS does not lock its store, and two servers would ruin it.
	lock := flock.New(filepath.Join(dir, "scanmeter.lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("locking data_dir %s: %w", dir, err)
	}
	if !locked {
		return nil, fmt.Errorf("data_dir %s is in use by another process; give each node its own, or let them share an external NATS", dir)
	}
	ns, err := server.NewServer(&server.Options{
		ServerName: "scanmeter", NoSigs: true, DontListen: true,
		JetStream: true, StoreDir: dir, SyncAlways: true,
		// By default the streams' caps must fit into what is free at each start,
		// so a filling disk would keep a store from opening.
		JetStreamMaxStore: 1 << 60, JetStreamMaxMemory: 1 << 20,
	})
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	log := &serverLog{SugaredLogger: logger.Sugar()}
	e := &embedded{server: ns, log: log, lock: lock}
	ns.SetLogger(log, false, false)
	ns.Start()
	err = log.fatal()
	if err == nil && !ns.ReadyForConnections(embeddedReadyWithin) {
		err = errors.New("it did not become ready")
	}
	if err != nil {
		e.stop()
		return nil, fmt.Errorf("starting the embedded NATS server in %s: %w", dir, err)
	}
	return e, nil
}

func (e *embedded) stop() {
	e.server.Shutdown()
	e.server.WaitForShutdown()
	_ = e.lock.Unlock() // closing its file releases it in any case
}

// explain adds the cause of a failed write. After one the server does not
// answer, and takes nothing more on that stream until it is restarted.
func (e *embedded) explain(err error) error {
	if last := e.log.lastError.Load(); last != nil {
		return fmt.Errorf("%w; the embedded server reported %q; make room on the disk or mend it, then restart this node", err, *last)
	}
	return err
}

// serverLog is the server's logger, which is also the only way that it reports a failed start or write.
type serverLog struct {
	*zap.SugaredLogger
	lastError atomic.Pointer[string]

	mu  sync.Mutex
	err error
}

func (l *serverLog) Errorf(format string, args ...any) {
	l.lastError.Store(new(fmt.Sprintf(format, args...)))
	l.SugaredLogger.Errorf(format, args...)
}

func (l *serverLog) Noticef(format string, args ...any) { l.Debugf(format, args...) }

func (l *serverLog) Tracef(string, ...any) {}

func (l *serverLog) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = errors.Join(l.err, fmt.Errorf(format, args...))
}

func (l *serverLog) fatal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

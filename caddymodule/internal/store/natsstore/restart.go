package natsstore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
)

const (
	embeddedSubject problem.Subject = "data_dir"
	// A restart is tried once the process can open this many files, and write this many bytes to data_dir.
	spareDescriptors = 16
	spareBytes       = 512 << 10
)

// restartIfFailed starts the server again if it has failed, and keeps the operator told.
// A stream that the new server does not find is made again with its settings.
func (e *embedded) restartIfFailed(settings []jetstream.StreamConfig) {
	if running := e.server.Load(); running != nil && !running.JetStreamEnabled() {
		e.fail(errors.New("NATS has switched JetStream off"))
	}
	if err := e.checkOwnFiles(); err != nil {
		e.fail(err)
	}
	cause := e.failed()
	if cause == nil {
		return
	}
	if !missing(string(e.streams[roleLog])) { // else restart has the better words
		e.report(cause)
	}
	if err := e.restart(settings); err != nil {
		e.failure.Store(&err)
		e.report(err)
		return
	}
	e.problems.Clear(embeddedSubject)
}

func (e *embedded) report(cause error) {
	remedy := "make room on its disk, mend it or raise the limit on open files, and it starts again by itself"
	if errors.Is(cause, ledger.ErrLost) {
		remedy = "put the files back, and it starts again by itself; or restore a backup into an empty data_dir"
	}
	e.problems.Report(problem.Problem{Subject: embeddedSubject, What: fmt.Sprintf("the store in %s has failed: %v", e.dir, cause), Remedy: remedy})
}

// restart leaves a failed server running, for reads, until a new one has a chance.
// It starts none while files of the log are gone, so that they can be put back.
func (e *embedded) restart(settings []jetstream.StreamConfig) error {
	if missing(string(e.streams[roleLog])) && e.witness.reached(roleLog) > 0 {
		e.stop()
		return fmt.Errorf("%w: %s has been deleted", ledger.ErrLost, e.streams[roleLog])
	}
	if err := e.tryDisk(); err != nil {
		return err
	}
	e.stop()
	if err := e.checkLogFiles(); err != nil {
		return err
	}
	started, err := e.start(newestBlock)
	if err != nil {
		return err
	}
	if err := createMissing(started, settings); err != nil {
		shutDown(started)
		return err
	}
	e.server.Store(started) // only now can the node connect, so it never meets a server that lacks a stream
	return nil
}

// createMissing makes the streams that a server has started without, through a connection of its own.
func createMissing(started *server.Server, settings []jetstream.StreamConfig) error {
	conn, err := nats.Connect("", nats.InProcessServer(started))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), embeddedReadyWithin) // NATS may read all of a stream's files
	defer cancel()
	for _, config := range settings {
		_, err := js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			_, err = js.CreateStream(ctx, config)
		}
		if err != nil {
			return fmt.Errorf("making stream %s again: %w", config.Name, err)
		}
	}
	return nil
}

// checkLogFiles fails if the log's files have lost something since the server started.
func (e *embedded) checkLogFiles() error {
	dir := e.streams[roleLog]
	newest, size, err := dir.measure()
	if err != nil {
		return err
	}
	if int64(newest) < e.newestBlocks[roleLog].Load() || size < e.sizeBeforeLoss[roleLog] {
		return fmt.Errorf("%w: a file in %s has been deleted or cut", ledger.ErrLost, dir)
	}
	return nil
}

// tryDisk does what a start needs: it opens several files at once, and writes and syncs one.
func (e *embedded) tryDisk() error {
	path := filepath.Join(e.dir, "scanmeter.trial")
	defer os.Remove(path)
	var file *os.File
	for range spareDescriptors {
		var err error
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer file.Close()
	}
	_, err := file.Write(make([]byte, spareBytes))
	return errors.Join(err, file.Sync())
}

// lacksFiles reports whether a running stream's files are too few or too small for what it says that it holds.
func (e *embedded) lacksFiles(r role, info *jetstream.StreamInfo) bool {
	dir, known := e.streams[r], int(e.newestBlocks[r].Load())
	newest, size, err := dir.measure()
	if err != nil { // being out of descriptors is no loss
		return false
	}
	if newest > known {
		e.newestBlocks[r].Store(int64(newest))
	}
	settings := dir.settings()
	return newest < known || size < int64(info.State.Bytes) || missing(settings[0]) || missing(settings[1])
}

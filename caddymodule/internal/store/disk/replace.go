package disk

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// syncEvery is how many bytes of a file may wait for the disk. A sync of the ledger can have to wait for that of
// another file on its disk, so one sync at the end of a large backup would stall every request.
const syncEvery = 2 << 20

// syncingWriter syncs its file as that grows.
type syncingWriter struct {
	file     *os.File
	unsynced int
}

func (w *syncingWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	w.unsynced += n
	if err != nil || w.unsynced < syncEvery {
		return n, err
	}
	w.unsynced = 0
	return n, w.file.Sync()
}

// Replace has write fill a temporary file, which only its owner can read, and renames
// that to path once it is whole and on disk. After an error, path is as it was.
func Replace(path string, write func(io.Writer) error) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer folder.Close()
	partial, err := os.CreateTemp(folder.Name(), ".scanmeter-partial-*")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	err = write(&syncingWriter{file: partial})
	if err == nil {
		err = partial.Sync()
	}
	err = errors.Join(err, partial.Close())
	if err != nil {
		return err
	}
	if err := os.Rename(partial.Name(), path); err != nil {
		return err
	}
	_ = folder.Sync() // not every system can sync a folder
	return nil
}

package disk

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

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
	err = write(partial)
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

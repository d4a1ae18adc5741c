package spool

import (
	"errors"
	"os"

	"github.com/edsrzf/mmap-go"
)

// file is a temporary file with no name, so a crash leaves no document behind.
type file struct {
	*os.File
	// linked is set where an open file cannot be removed, as on Windows.
	linked bool
	// mappings are all kept until discard, since a caller may still read an earlier one.
	mappings []mmap.MMap
}

// createFile returns a new file in dir that holds content.
func createFile(dir string, content []byte) (*file, error) {
	temp, err := os.CreateTemp(dir, "scanmeter-spool-")
	if err != nil {
		return nil, err
	}
	removeErr := os.Remove(temp.Name())
	f := &file{File: temp, linked: removeErr != nil}
	if _, err := f.Write(content); err != nil {
		return nil, errors.Join(err, f.discard())
	}
	return f, nil
}

// mapped returns the file's first size bytes, which stay valid until discard.
func (f *file) mapped(size int64) ([]byte, error) {
	if n := len(f.mappings); n > 0 && int64(len(f.mappings[n-1])) == size {
		return f.mappings[n-1], nil
	}
	if int64(int(size)) != size {
		return nil, errors.New("it is larger than the address space")
	}
	m, err := mmap.MapRegion(f.File, int(size), mmap.RDONLY, 0, 0)
	if err != nil {
		return nil, err
	}
	f.mappings = append(f.mappings, m)
	return m, nil
}

// discard unmaps, closes and removes the file.
func (f *file) discard() error {
	var err error
	for _, m := range f.mappings {
		err = errors.Join(err, m.Unmap())
	}
	err = errors.Join(err, f.Close())
	if f.linked {
		err = errors.Join(err, os.Remove(f.Name()))
	}
	return err
}

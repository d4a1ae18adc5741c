package rig

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"
)

// Pack writes a folder to a .tgz file.
func Pack(t T, dir, path string) {
	t.Helper()
	out, err := os.Create(path)
	Must(t, err)
	zipped, err := gzip.NewWriterLevel(out, gzip.BestCompression)
	Must(t, err)
	archive := tar.NewWriter(zipped)
	Must(t, errors.Join(archive.AddFS(os.DirFS(dir)), archive.Close(), zipped.Close(), out.Close()))
}

// Unpack makes a folder of a file that Pack wrote.
func Unpack(t T, path, dir string) {
	t.Helper()
	file, err := os.Open(path)
	Must(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	Must(t, err)
	Must(t, os.MkdirAll(dir, 0o700))
	root, err := os.OpenRoot(dir)
	Must(t, err)
	defer root.Close()
	for archive := tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		Must(t, err)
		if header.Typeflag == tar.TypeDir {
			Must(t, root.MkdirAll(header.Name, 0o700))
			continue
		}
		content, err := io.ReadAll(archive)
		Must(t, errors.Join(err, root.WriteFile(header.Name, content, 0o600)))
	}
}

//go:build linux || darwin || freebsd

package natsstore

import "syscall"

// diskFill is how full the file system under dir is, as df reports it.
func diskFill(dir string) Fill {
	var fs syscall.Statfs_t
	if err := syscall.Statfs(dir, &fs); err != nil {
		return Fill{}
	}
	//nolint:unconvert // the fields' types differ by system
	used, free := int64(fs.Blocks-fs.Bfree)*int64(fs.Bsize), int64(fs.Bavail)*int64(fs.Bsize)
	return Fill{Bytes: used, Limit: used + free}
}

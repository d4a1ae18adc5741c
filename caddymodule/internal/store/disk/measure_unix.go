//go:build linux || darwin || freebsd

package disk

import "syscall"

// Measure returns the usage of the file system under dir, if that tells its size. It opens no file.
func Measure(dir string) (usage Usage, known bool) {
	var fs syscall.Statfs_t
	var folder syscall.Stat_t
	if syscall.Statfs(dir, &fs) != nil || syscall.Stat(dir, &folder) != nil || fs.Blocks == 0 {
		return Usage{}, false
	}
	//nolint:unconvert // the fields' types differ by system
	return Usage{Used: int64(fs.Blocks-fs.Bfree) * int64(fs.Bsize), Free: max(0, int64(fs.Bavail)) * int64(fs.Bsize), device: uint64(folder.Dev)}, true
}

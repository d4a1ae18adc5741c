package rig

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// SmallDisk mounts a file system of the given size until the test ends. Call it before starting
// what uses it. If the test may not mount one, it logs what is left out and returns nil.
func SmallDisk(t T, bytes int64) *Disk {
	t.Helper()
	dir := Dir(t)
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d", bytes)); err != nil {
		t.Logf("left out: the steps on a small disk, since mounting one needs root: %v", err)
		return nil
	}
	t.Cleanup(func() { Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return &Disk{Dir: dir, t: t}
}

// LimitDescriptors sets how many files and sockets the running process may have open, and returns
// what lifts the limit. With 0 it can open nothing, and keeps what it has. Where the system cannot
// do that, it logs what is left out and returns nil.
func (p *Process) LimitDescriptors(limit uint64) (lift func()) {
	p.t.Helper()
	var before unix.Rlimit
	pid := p.PID()
	Must(p.t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &before))
	Must(p.t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: before.Max}, nil))
	return func() { Must(p.t, unix.Prlimit(pid, unix.RLIMIT_NOFILE, &before, nil)) }
}

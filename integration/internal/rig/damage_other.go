//go:build !linux

package rig

// SmallDisk needs Linux. Here it logs what is left out and returns nil.
func SmallDisk(t T, _ int64) *Disk {
	t.Logf("left out: the steps on a small disk, which need Linux")
	return nil
}

// LimitDescriptors needs Linux. Here it logs what is left out and returns nil.
func (p *Process) LimitDescriptors(uint64) (lift func()) {
	p.t.Logf("left out: the steps without descriptors, which need Linux")
	return nil
}

// Package porttest reserves loopback ports for tests that must know a port before its server starts.
// It is outside integration/internal because tests below the binary use it too.
//
// Listening on port 0 and closing is not enough, since any connection on the machine may take that port next.
// These ports lie below the range that connections take, and a file lock keeps other test processes off each.
package porttest

import (
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/gofrs/flock"
)

const firstPort, portCount = 20000, 2000

// T is the part of testing.TB that Address needs.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Address reserves a port until the test ends, so it stays free while its server restarts.
func Address(t T) netip.AddrPort {
	t.Helper()
	address, release, err := Reserve()
	if err != nil {
		t.Fatalf("reserving a port: %v", err)
	}
	t.Cleanup(release)
	return address
}

// Reserve is Address for code that has no test at hand, such as a TestMain.
func Reserve() (address netip.AddrPort, release func(), err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return address, nil, err
	}
	dir := filepath.Join(cache, "scanmeter-tests", "ports")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return address, nil, err
	}
	for range 1000 {
		port := firstPort + rand.N(portCount)
		lock := flock.New(filepath.Join(dir, strconv.Itoa(port)))
		locked, err := lock.TryLock()
		if err != nil {
			return address, nil, err
		}
		address = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(port))
		if locked && canBind(address) {
			return address, func() { _ = lock.Close() }, nil
		}
		_ = lock.Close()
	}
	return address, nil, errors.New("no port is free")
}

// canBind tries the port, while no other test may start a process. A new process has a copy of
// every open socket for a moment, and that copy would keep the port busy after ours is closed.
// net.Listen will not do here, because on some systems it takes the same lock.
func canBind(address netip.AddrPort) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(socket) }()
	return syscall.Bind(socket, &syscall.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}) == nil
}

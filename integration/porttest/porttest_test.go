package porttest

import (
	"net"
	"net/netip"
	"os/exec"
	"sync"
	"testing"
)

func listen(t *testing.T, address netip.AddrPort) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func TestAPortIsFreeWhileOtherTestsStartProcesses(t *testing.T) {
	var starting sync.WaitGroup
	t.Cleanup(starting.Wait)
	for range 2 {
		starting.Go(func() {
			for t.Context().Err() == nil {
				if err := exec.Command("true").Run(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 1000 {
		address, release, err := Reserve()
		if err != nil {
			t.Fatal(err)
		}
		_ = listen(t, address).Close()
		release()
	}
}

func TestNoPortIsReservedTwice(t *testing.T) {
	seen := map[netip.AddrPort]bool{}
	for range 200 {
		address := Address(t)
		if seen[address] {
			t.Fatalf("%s was reserved twice", address)
		}
		seen[address] = true
	}
}

func TestAPortWithAListenerIsNotFree(t *testing.T) {
	address := Address(t)
	defer listen(t, address).Close()
	if canBind(address) {
		t.Errorf("%s counts as free", address)
	}
}

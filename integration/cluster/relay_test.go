package cluster

import (
	"net"
	"sync"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// direction is a set of the two ways through a relay.
type direction uint8

const (
	outward direction = 1 << iota
	homeward
	bothWays = outward | homeward
)

// relay carries TCP connections to one address on loopback. While a way is cut
// its bytes wait, as on a network that drops packets, and arrive late afterwards.
type relay struct {
	address string

	mu      sync.Mutex
	target  string
	changed *sync.Cond
	blocked direction
	conns   map[net.Conn]bool
}

func newRelay(t *testing.T, target string) *relay {
	t.Helper()
	r := &relay{address: rig.Address(t), target: target, conns: map[net.Conn]bool{}}
	r.changed = sync.NewCond(&r.mu)
	listener, err := net.Listen("tcp", r.address)
	rig.Must(t, err)
	t.Cleanup(func() {
		_ = listener.Close()
		r.reset()
		r.cut(0)
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.carry(client)
		}
	}()
	return r
}

// cut blocks the given ways and opens the others.
func (r *relay) cut(ways direction) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.blocked = ways
	r.changed.Broadcast()
}

// retarget sends new connections elsewhere, as a load balancer may.
func (r *relay) retarget(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = target
}

// reset closes every connection, and loses what was on its way.
func (r *relay) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn := range r.conns {
		_ = conn.Close()
	}
}

func (r *relay) carry(client net.Conn) {
	defer client.Close()
	r.mu.Lock()
	target := r.target
	r.mu.Unlock()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	r.mu.Lock()
	r.conns[client], r.conns[server] = true, true
	r.mu.Unlock()

	var pumps sync.WaitGroup
	pumps.Go(func() { r.pump(server, client, outward) })
	r.pump(client, server, homeward)
	pumps.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, client)
	delete(r.conns, server)
}

func (r *relay) pump(to, from net.Conn, way direction) {
	defer to.Close()
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		r.mu.Lock()
		for r.blocked&way != 0 {
			r.changed.Wait()
		}
		r.mu.Unlock()
		if _, unsent := to.Write(buf[:n]); err != nil || unsent != nil {
			return
		}
	}
}

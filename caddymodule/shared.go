package caddymodule

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/node"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
)

// exitWithin is how long an exit waits for requests that Caddy's grace period has given up on.
const exitWithin = 2 * time.Second

// sharedNode is a node that stays open while any configuration or request uses it.
// Each user calls enter and then leave, and the last to leave closes it.
//
// caddy.UsagePool does not fit: it takes a lock for every request, and cannot make
// a node wait to open until the last one on the same store has closed.
type sharedNode struct {
	*node.Node
	store   natsstore.Config
	users   atomic.Int64
	closing sync.Once
	closed  chan struct{}
}

// nodes are all the nodes of this process. There is more than one only while a reload changes the store.
var nodes struct {
	sync.Mutex
	open  []*sharedNode
	inUse []*sharedNode // once for each configuration that has started, oldest first
}

// shareNode enters the node of a store, and reports whether it had to open it.
func shareNode(store natsstore.Config, logger *zap.Logger) (*sharedNode, bool, error) {
	nodes.Lock()
	defer nodes.Unlock()
	for _, shared := range nodes.open {
		if !reflect.DeepEqual(shared.store, store) {
			continue
		}
		entered := shared.enter()
		if entered {
			return shared, false, nil
		}
		<-shared.closed // it is closing, and must let go of the store first
	}
	nodes.open = slices.DeleteFunc(nodes.open, func(shared *sharedNode) bool {
		select {
		case <-shared.closed:
			return true
		default:
			return false
		}
	})
	n, err := node.Open(store, logger)
	if err != nil {
		return nil, false, err
	}
	shared := &sharedNode{Node: n, store: store, closed: make(chan struct{})}
	shared.users.Store(1)
	nodes.open = append(nodes.open, shared)
	return shared, true, nil
}

// enterCurrentNode enters the node of the running configuration. It stays open until leave is called.
//
// The admin API finds its node this way and not through its own module, because after
// a failed reload Caddy keeps the admin modules of the configuration that failed.
func enterCurrentNode() (shared *sharedNode, leave func(), err error) {
	nodes.Lock()
	defer nodes.Unlock()
	errNoApp := errors.New("the running configuration has no scanmeter app")
	if len(nodes.inUse) == 0 {
		return nil, nil, errNoApp
	}
	shared = nodes.inUse[len(nodes.inUse)-1]
	entered := shared.enter()
	if !entered {
		return nil, nil, errNoApp
	}
	return shared, shared.leave, nil
}

// use puts a configuration's settings in force until release is called.
func (s *sharedNode) use(settings *node.Settings) (release func()) {
	nodes.Lock()
	defer nodes.Unlock()
	nodes.inUse = append(nodes.inUse, s)
	releaseSettings := s.Use(settings)
	return func() {
		nodes.Lock()
		defer nodes.Unlock()
		releaseSettings()
		at := slices.Index(nodes.inUse, s)
		nodes.inUse = slices.Delete(nodes.inUse, at, at+1)
	}
}

// enter counts one more user. It returns false, and counts none, if the node has begun to close.
func (s *sharedNode) enter() bool {
	for {
		users := s.users.Load()
		if users == 0 {
			return false
		}
		swapped := s.users.CompareAndSwap(users, users+1)
		if swapped {
			return true
		}
	}
}

// leave counts one user less. After the last, the node closes in the background.
func (s *sharedNode) leave() {
	left := s.users.Add(-1)
	if left == 0 {
		go s.close()
	}
}

func (s *sharedNode) close() {
	s.closing.Do(func() {
		s.Close()
		close(s.closed)
	})
}

// leaveConfig is leave, but when the process is about to end it waits for the nodes to close.
func (s *sharedNode) leaveConfig(exiting bool) {
	s.leave()
	if exiting {
		closeNodes()
	}
}

func init() {
	// The last configuration may have no scanmeter app, while an earlier one's node still drains.
	caddy.OnExit(func(context.Context) { closeNodes() })
}

// closeNodes waits for every node to close, and closes those that are still in use after exitWithin.
// That includes a node that still finishes its requests and jobs after a reload to another store.
func closeNodes() {
	nodes.Lock()
	open := slices.Clone(nodes.open)
	nodes.Unlock()
	var closing sync.WaitGroup
	for _, shared := range open {
		closing.Go(func() {
			select {
			case <-shared.closed:
			case <-time.After(exitWithin):
				shared.close()
			}
		})
	}
	closing.Wait()
}

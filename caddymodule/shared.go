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

// sharedNode is a node that lasts while any configuration or request uses it.
// caddy.UsagePool counts only under a lock, and cannot make an opening wait for a closing.
type sharedNode struct {
	*node.Node
	store   natsstore.Config
	users   atomic.Int64
	closing sync.Once
	closed  chan struct{}
}

// nodes is the process's. There is more than one only while a reload changes the store.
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
		if shared.enter() {
			return shared, false, nil
		}
		<-shared.closed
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

// enterCurrentNode enters the node of the running configuration. The admin API
// goes by this, since after a failed reload its modules are those of the one that failed.
func enterCurrentNode() (n *node.Node, leave func(), err error) {
	nodes.Lock()
	defer nodes.Unlock()
	if len(nodes.inUse) == 0 || !nodes.inUse[len(nodes.inUse)-1].enter() {
		return nil, nil, errors.New("the running configuration has no scanmeter app")
	}
	shared := nodes.inUse[len(nodes.inUse)-1]
	return shared.Node, shared.leave, nil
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

// enter fails once the node has begun to close.
func (s *sharedNode) enter() bool {
	for {
		users := s.users.Load()
		if users == 0 {
			return false
		}
		if s.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
}

func (s *sharedNode) leave() {
	if s.users.Add(-1) == 0 {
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
	if s.leave(); exiting {
		closeNodes()
	}
}

func init() {
	// The last configuration may have no scanmeter app, while an earlier one's node still drains.
	caddy.OnExit(func(context.Context) { closeNodes() })
}

// closeNodes includes those that a reload to another store has left to their requests and jobs.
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

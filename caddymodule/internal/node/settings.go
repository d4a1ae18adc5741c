package node

import (
	"slices"

	"go.uber.org/zap/zapcore"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/plan"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/export"
	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook/outbox"
)

// Settings are what a configuration gives a node. They are not changed once in use.
type Settings struct {
	Plans plan.Set
	// OutsideIdentities says that some handler takes accounts from verify or a
	// placeholder, so that an account may exist without a record.
	OutsideIdentities bool
	// DefaultPlan is the first default_plan of any handler, or "".
	DefaultPlan quota.PlanName

	// Limits includes the defaults. GivenLimits has only what the configuration says, and 0 for the rest.
	Limits, GivenLimits natsstore.Limits
	// SpoolBytes is the room for uploads, and as much again for answers.
	SpoolBytes int64
	// JobsKept is how many jobs one account may have, ended ones included.
	JobsKept int
	Webhooks outbox.Settings
	Exports  []export.Destination
	// Backends has, for each job route, what sends a job to its backend.
	Backends map[quota.Route]jobs.Backend
	// Capacities has the places of each capacity that some handler has.
	Capacities map[quota.CapacityName]int
	// Log, if set, is where the node logs, in place of the logger that it was opened with.
	Log zapcore.Core
	// Exiting, if set, reports that the process is draining its requests, and should start no job.
	Exiting func() bool
}

func (s *Settings) plans() standing.Plans {
	return standing.Plans{Set: s.Plans, Default: s.DefaultPlan, OutsideIdentities: s.OutsideIdentities}
}

// Settings returns the settings in force.
func (n *Node) Settings() *Settings { return n.settings.Load() }

// Use puts settings in force until release is called. During a reload two are in
// use and the newer applies; if the reload fails, the older applies again.
func (n *Node) Use(settings *Settings) (release func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.inUse = append(n.inUse, settings)
	n.applyNewest()
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.inUse = slices.DeleteFunc(n.inUse, func(s *Settings) bool { return s == settings })
		n.applyNewest()
	}
}

// applyNewest needs n.mu. With no settings in use the last ones stay, for the work that is still draining.
func (n *Node) applyNewest() {
	if len(n.inUse) == 0 {
		return
	}
	newest := n.inUse[len(n.inUse)-1]
	n.settings.Store(newest)
	n.Uploads.SetLimit(newest.SpoolBytes)
	n.Answers.SetLimit(newest.SpoolBytes)
	n.exporter.Configure(newest.Exports, len(n.inUse) == 1)
	// While two are in use the reload may still fail, and a raise cannot be taken back.
	if len(n.inUse) == 1 {
		select {
		case n.configured <- struct{}{}:
		default:
		}
	}
}

// soleSettings returns the settings in use, or nil while there are none or several.
func (n *Node) soleSettings() *Settings {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.inUse) != 1 {
		return nil
	}
	return n.inUse[0]
}

func (n *Node) backends() map[quota.Route]jobs.Backend { return n.Settings().Backends }

func (n *Node) exiting() bool {
	exiting := n.Settings().Exiting
	return exiting != nil && exiting()
}

package cluster

import (
	"net/http"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestSIGTERMChargesWhatFinishesAndLeavesNothingHeld(t *testing.T) {
	t.Parallel()
	nats := startNATS(t, 1, "")
	observer := rig.Start(t, config(nats.Store(), rig.NewBackend(t)))
	for name, test := range map[string]struct {
		grace  bool // with a request that outlasts it
		reload func(*rig.Config)
	}{
		"at once":                             {},
		"with a grace period":                 {grace: true},
		"after a reload":                      {reload: func(*rig.Config) {}},
		"after a reload, with a grace period": {grace: true, reload: func(*rig.Config) {}},
		"after a reload to other NATS settings and a grace period": {grace: true, reload: func(c *rig.Config) { c.Store = nats.Store("replicas 1") }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend, c := rig.NewBackend(t), customer{account: name}
			settings := config(nats.Store(), backend)
			if test.grace {
				settings.Global = "grace_period 3s"
			}
			n := rig.Start(t, settings)
			succeeds, fails := c.start(n, "/extract?hold=a", "succeeds"), c.start(n, "/extract?hold=a&fail", "fails")
			awaitRunning(t, backend, 2)
			if test.grace {
				c.start(n, "/extract?hold=never", "outlasts")
				awaitRunning(t, backend, 3)
			}
			if test.reload != nil {
				test.reload(&settings)
				rig.Must(t, n.Reload(settings))
			}

			n.Terminate(t)
			backend.Release("a")
			rig.Equal(t, "the success", (<-succeeds).JSON("success").Bool(), true)
			rig.Equal(t, "the failure", (<-fails).Status, http.StatusOK)
			rig.Equal(t, "exit code", n.Wait(), 0)
			rig.Equal(t, "standing straight after the exit", c.standing(t, observer), standing{used: 1})
			if test.grace {
				rig.Equal(t, "the request that outlasted it", c.verdict(observer, "outlasts"), "free node_lost")
			}
		})
	}
}

func TestSIGTERMDrainsIntoAnEmbeddedStoreAndPublishes(t *testing.T) {
	t.Parallel()
	backend := rig.NewBackend(t)
	n := rig.Start(t, config("", backend))
	running := acme.start(n, "/extract?hold=a", "running")
	awaitRunning(t, backend, 1)
	n.Terminate(t)
	backend.Release("a")
	rig.Equal(t, "status", (<-running).Status, http.StatusOK)
	rig.Equal(t, "exit code", n.Wait(), 0)
	n.Start()
	rig.Equal(t, "unpublished events", statusOf(n).Unpublished, 0)
	rig.Equal(t, "standing", acme.standing(t, n), standing{used: 1})
}

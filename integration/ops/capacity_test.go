package ops

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// awaitLoad waits until a node's status and its metrics both show these figures of a capacity.
func awaitLoad(t *testing.T, n *rig.Node, name string, want map[string]float64) {
	t.Helper()
	rig.Eventually(t, time.Minute, fmt.Sprint(name, " has ", want), func() bool {
		capacity := gjson.Get(n.Run("status", "--json"), fmt.Sprintf("capacities.#(name==%q)", name))
		for figure, value := range want {
			if !capacity.Get(figure).Exists() || capacity.Get(figure).Float() != value {
				return false
			}
		}
		return true
	})
	for figure, value := range want {
		if figure == "waits" {
			figure += "_total"
		}
		rig.Equal(t, "the metric of "+figure, n.Metric("scanmeter_capacity_"+figure, fmt.Sprintf("capacity=%q", name)), value)
	}
}

func TestEveryNodeShowsTheLoadOnEachCapacity(t *testing.T) {
	t.Parallel()
	backend := rig.NewBackend(t)
	config := rig.Config{Store: rig.StartNATS(t, 1).Store(), App: plans}
	for _, handler := range []string{"/own/* {\nscanmeter {\ncapacity 2", "/a/* {\nscanmeter {\ncapacity 1 gpu", "/b/* {\nscanmeter {\ncapacity 1 gpu"} {
		config.Site += fmt.Sprintf("handle_path %s\n}\nreverse_proxy %s\n}\n", handler, backend.Address)
	}
	config.Site += "handle {\nscanmeter\n}"
	nodes := rig.StartAll(t, 2, config)
	key := nodes[0].Account("acme", "open")
	awaitLoad(t, nodes[0], "@/own", map[string]float64{"places": 2, "running": 0, "waiting": 0})

	var clients sync.WaitGroup
	for i, prefix := range []string{"/own", "/own", "/own", "/own", "/own", "/a", "/b"} {
		clients.Go(func() {
			rig.Equal(t, "the status of a request", nodes[i%2].Post(key, prefix+"/extract?hold=all").Status, http.StatusOK)
		})
	}
	awaitLoad(t, nodes[0], "@/own", map[string]float64{"running": 2, "waiting": 3})
	rig.Must(t, nodes[1].Reload(config))
	for _, n := range nodes {
		awaitLoad(t, n, "@/own", map[string]float64{"places": 2, "running": 2, "waiting": 3, "waits": 0})
		awaitLoad(t, n, "gpu", map[string]float64{"places": 1, "running": 1, "waiting": 1, "waits": 0})
		rig.Contains(t, "the text", squeeze(n.Run("status")), "CAPACITY RUNNING WAITING LONGEST WAIT TIME WAITED @/own 2 of 2 3 ", " gpu 1 of 1 1 ")
	}
	rig.Eventually(t, time.Minute, "the wait shows while it lasts", func() bool {
		return nodes[0].Metric("scanmeter_capacity_longest_wait_seconds", `capacity="gpu"`) >= 1
	})
	rig.Equal(t, "calls to the backend", backend.Calls(), 3)

	backend.Release("all")
	clients.Wait()
	for _, n := range nodes {
		awaitLoad(t, n, "@/own", map[string]float64{"running": 0, "waiting": 0, "waits": 3, "longest_wait_seconds": 0})
		awaitLoad(t, n, "gpu", map[string]float64{"running": 0, "waiting": 0, "waits": 1})
		waited := gjson.Get(n.Run("status", "--json"), `capacities.#(name=="gpu").waited_seconds`).Float()
		rig.Equal(t, "the time waited includes the second that was seen", waited >= 1, true)
		rig.Equal(t, "its metric", n.Metric("scanmeter_capacity_waited_seconds_total", `capacity="gpu"`), waited)
		rig.Contains(t, "the text", squeeze(n.Run("status")), fmt.Sprintf("gpu 0 of 1 0 0.0 s %.1f s in 1 wait ", waited))
	}
}

func TestStatusAndMetricsShowOpenTasksAndKeptAnswers(t *testing.T) {
	t.Parallel()
	backend := rig.NewBackend(t)
	backend.HandleFunc("POST /tasks", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"id": "first"}`) })
	n := rig.Start(t, rig.Config{App: plans, Backend: backend.Address, Handler: "track /tasks {\nid `json(\"id\")`\nresult /results/{id}\n}"})
	key := n.Account("acme", "open")
	shown := func(figure string) float64 {
		t.Helper()
		value := gjson.Get(n.Run("status", "--json"), figure).Float()
		rig.Equal(t, "the metric of "+figure, n.Metric("scanmeter_"+figure), value)
		return value
	}
	rig.Equal(t, "the capacities", squeeze(gjson.Get(n.Run("status", "--json"), "capacities").Raw), "[]")

	n.Post(key, "/tasks")
	rig.Equal(t, "open tasks", shown("open_tasks"), 1)
	rig.Contains(t, "the text", squeeze(n.Run("status")), "open tasks 1 answers kept 0 B")
	n.Get(key, "/results/first")
	rig.Equal(t, "open tasks once the result is fetched", shown("open_tasks"), 0)

	answer := n.Do(rig.Request{Key: key, Path: "/extract", Header: http.Header{"Idempotency-Key": {"order-7"}}})
	rig.Equal(t, "the answer is counted", shown("kept_answer_bytes") >= float64(len(answer.Body)), true)
}

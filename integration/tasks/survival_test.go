package tasks

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestTwoNodesChargeParallelFetchesOnce(t *testing.T) {
	t.Parallel()
	b := newBackend(t)
	nodes := rig.StartAll(t, 2, rig.Config{Store: rig.StartNATS(t, 1).Store(), App: plans, Handler: track(), Backend: b.Address})
	first := site{nodes[0], b}.customer(t, "acme", "large")
	second := first
	second.Node = nodes[1]
	clients := []customer{first, second}

	const tasks = 10
	for task := range tasks {
		id, _ := clients[task%2].submit()
		b.setResult(id, pages(3))
		rig.Parallel(8, 8, func(i int) { clients[i%2].gets("/result/"+id, pages(3)) })
	}
	rig.Equal(t, "the scans used", second.Used(second.key), 3*tasks)

	// A task does not end with the node that took its submission.
	id, request := first.submit()
	first.Kill()
	second.gets("/result/"+id, pages(1))
	second.hasReceipt(request, "charged 1 success")
	second.has(scans{used: 3*tasks + 1})
	second.isBilled(3*tasks + 1)
}

func TestTasksOutliveACrashAndAReload(t *testing.T) {
	t.Parallel()
	s := start(t, track())
	c, other := s.customer(t, "acme", "large"), s.customer(t, "other", "large")
	paid, _ := c.submit()
	open, request := c.submit()
	last, _ := c.submit()
	c.gets("/result/"+paid, pages(1))

	s.Kill()
	s.Start()
	c.has(scans{used: 1, held: 2})
	other.findsNothing(rig.Request{Path: "/result/" + open})
	c.gets("/result/"+paid, pages(1))
	c.gets("/result/"+open, pages(1))
	c.hasReceipt(request, "charged 1 success")

	// The new cost counts what the submission's did not, and another task API comes first.
	config := s.Config
	config.Site = fmt.Sprintf("handle_path /new/* {\n%s\n}\nhandle {\n%s\n}", config.Site, strings.Replace(config.Site, `json("pages")`, `3 * files()`, 1))
	rig.Must(t, s.Reload(config))
	c.under("/new").findsNothing(rig.Request{Path: "/result/" + last})
	c.gets("/result/"+paid, pages(1))
	c.gets("/result/"+last, pages(1))
	c.has(scans{used: 5})
	c.isBilled(5)
}

func TestTasksOutliveABackupAndARestore(t *testing.T) {
	t.Parallel()
	s := start(t, track())
	c, other := s.customer(t, "acme", "large"), s.customer(t, "other", "large")
	paid, _ := c.submit()
	open, request := c.submit()
	c.gets("/result/"+paid, pages(1))
	backup := filepath.Join(s.Dir, "backup.tgz")
	s.Run("backup", backup)

	fresh := rig.Start(t, s.Config)
	fresh.Run("restore", backup)
	c.Node, other.Node = fresh, fresh
	c.has(scans{used: 1, held: 1})
	other.findsNothing(rig.Request{Path: "/result/" + open})
	c.gets("/result/"+paid, pages(1))
	c.gets("/result/"+open, pages(1))
	c.hasReceipt(request, "charged 1 success")
	c.isBilled(2)
}

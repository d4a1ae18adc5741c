package damage

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func TestASecondRestoreIsRefusedWhileTheFirstRuns(t *testing.T) {
	t.Parallel()
	source := start(t)
	importAccounts(t, source, 1500)
	file, _ := backUp(source, "backup.tgz")
	source.Kill()

	config := source.Config
	config.Store = rig.StartNATS(t, 1).Store()
	nodes := rig.StartAll(t, 2, config)
	first, second := nodes[0], nodes[1]
	// The first node is paused in the middle of its restore, for less than its lease.
	paused := make(chan struct{})
	pause := sync.OnceFunc(func() {
		first.Pause()
		close(paused)
	})
	running := first.Command("scanmeter", "restore", file, "--address", first.Admin())
	running.Stderr = writerFunc(func(progress []byte) {
		if bytes.Contains(progress, []byte("restoring")) {
			pause()
		}
	})
	rig.Must(t, running.Start())
	ended := make(chan error, 1)
	go func() { ended <- running.Wait() }()
	select {
	case <-paused:
	case err := <-ended:
		t.Fatalf("the restore ended before it reported progress: %v", err)
	}
	refused(t, second, []string{"restore", file}, "another restore is running", "nothing was changed")

	// Its operator gives up, and the node lives on.
	rig.Must(t, running.Process.Kill())
	rig.Equal(t, "the first command failed", <-ended != nil, true)
	first.Resume()
	var err error
	// This is half of a lease, so it is not the end of the first node's lease that frees the store.
	rig.Slowly(t, 10*time.Second, "the first node has given its restore up", func() bool {
		_, err = second.Try("restore", file)
		return err == nil || !strings.Contains(err.Error(), "another restore is running")
	})
	rig.Must(t, err)
	for _, n := range nodes {
		n.AwaitReady()
		wantServed(t, n, importedKey(1499))
		n.Run("status", "--check")
	}
}

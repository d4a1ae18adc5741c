package damage

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const fileDamaged = "the upload or result of 1 job cannot be read"

// echoing returns a backend whose results hold their uploads, and the site that has it.
func echoing(t *testing.T) (*rig.Backend, rig.Config) {
	backend := rig.NewBackend(t)
	backend.HandleFunc("/edits", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("hold") {
			backend.Extract(w, r)
			return
		}
		upload, err := io.ReadAll(r.Body)
		fmt.Fprintf(w, `{"success": %t, "result": "made of %s"}`, err == nil, upload)
	})
	return backend, site(backend.Address)
}

func submit(t *testing.T, n *rig.Node, key, path, upload string) (id string) {
	t.Helper()
	answer := n.Do(rig.Request{Key: key, Path: path, Body: []byte(upload)})
	rig.Equal(t, "the status of a submission", answer.Status, http.StatusAccepted)
	return answer.JSON("id").String()
}

func awaitJob(t *testing.T, n *rig.Node, key, id, status string) {
	t.Helper()
	rig.Eventually(t, patience, "the job has the status "+status, func() bool {
		time.Sleep(200 * time.Millisecond) // within the rate of polls
		return n.Get(key, "/edits/"+id).JSON("status").String() == status
	})
}

func TestADamagedResultIsReportedAndRepaired(t *testing.T) {
	t.Parallel()
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, config := echoing(t)
			n := rig.Start(t, config)
			key := n.Account("acme", "open")
			sound := submit(t, n, key, "/edits", "a small one")
			awaitJob(t, n, key, sound, "succeeded")
			// The damage is in the last of several chunks, so that an answer could have begun before it is met.
			upload := strings.Repeat("x", 300<<10) + "the end"
			id := submit(t, n, key, "/edits", upload)
			awaitJob(t, n, key, id, "succeeded")
			earlier, _ := backUp(n, "earlier.tgz")
			end(n.Process)
			flipAt(t, rig.JobsStream, n.DataDir(), `the end"`)
			n.Start()

			awaitReport(t, n, fileDamaged+" ("+id, repairStep)
			wantStatus(t, "the result", n.Get(key, "/edits/"+id+"/result"), http.StatusServiceUnavailable)
			rig.Contains(t, "the job's error", n.Get(key, "/edits/"+id).JSON("error.message").String(), "cannot be read")
			backupFails(t, n, earlier, id)
			partial, listed := backUp(n, "partial.tgz", "--partial")
			rig.Contains(t, "the list", listed, id)
			fresh := rig.Start(t, config)
			fresh.Run("restore", partial)
			wantStatus(t, "the result that was saved", fresh.Get(key, "/edits/"+sound+"/result"), http.StatusOK)
			wantStatus(t, "the result that was not", fresh.Get(key, "/edits/"+id+"/result"), http.StatusServiceUnavailable)

			n.Run("restore", "--repair", earlier)
			rig.Equal(t, "the result is whole", n.Get(key, "/edits/"+id+"/result").JSON("result").String() == "made of "+upload, true)
			awaitNoReport(t, n, fileDamaged)
		})
	}
}

func TestAJobWhoseUploadIsLostFailsFreeAndIsReported(t *testing.T) {
	t.Parallel()
	backend, config := echoing(t)
	n := rig.Start(t, config)
	key := n.Account("acme", "single")
	first := submit(t, n, key, "/edits?hold=first", "the first upload")
	second := submit(t, n, key, "/edits", "the second upload")
	n.Kill()
	flipAt(t, rig.JobsStream, n.DataDir(), "the second upload")
	backend.Release("first")
	n.Start()

	awaitJob(t, n, key, first, "succeeded")
	awaitJob(t, n, key, second, "failed")
	awaitReport(t, n, "upload was missing or damaged ("+second, "submit again")
	rig.Equal(t, "the usage", n.Used(key), 1)
}

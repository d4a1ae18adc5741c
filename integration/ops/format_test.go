package ops

import (
	"encoding/json"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// Each folder in testdata is a store as some release left it. Add one for a new format, and change none.
var newSample = flag.String("new-sample", "", "first write a store of the present format into this folder of testdata")

// sample is what a store must still say. None of it depends on the date of asking.
type sample struct {
	// Outputs are those of commands, as JSON. A later release may add members.
	Outputs []sampleOutput `json:"outputs"`
}

type sampleOutput struct {
	Args []string        `json:"args"`
	JSON json.RawMessage `json:"json"`
}

func sampleSite(t *testing.T) rig.Config {
	config := site(t)
	// The retention is stored with the stream, which would drop the events as it opens.
	config.App += "\nretention 36500d"
	return config
}

func TestStoresAndBackupsOfEveryFormatStillOpen(t *testing.T) {
	t.Parallel()
	if *newSample != "" {
		writeSample(t, filepath.Join("testdata", *newSample))
	}
	folders, err := os.ReadDir("testdata")
	if err != nil || len(folders) == 0 {
		t.Fatalf("there are no samples: %v", err)
	}
	for _, folder := range folders {
		dir, err := filepath.Abs(filepath.Join("testdata", folder.Name()))
		rig.Must(t, err)
		t.Run(folder.Name()+" store", func(t *testing.T) {
			n := rig.NewNode(t, sampleSite(t))
			rig.Unpack(t, filepath.Join(dir, "data_dir.tgz"), n.DataDir())
			n.Start()
			checkSample(t, n, dir)
		})
		t.Run(folder.Name()+" backup", func(t *testing.T) {
			n := rig.Start(t, sampleSite(t))
			rig.Equal(t, "the files of jobs", rig.RunJSON[summary](n, "restore", filepath.Join(dir, "backup.tgz")).JobFiles, 1)
			checkSample(t, n, dir)
		})
	}
}

func checkSample(t *testing.T, n *rig.Node, dir string) {
	content, err := os.ReadFile(filepath.Join(dir, "sample.json"))
	rig.Must(t, err)
	var s sample
	rig.Must(t, json.Unmarshal(content, &s))
	for _, output := range s.Outputs {
		var want any
		rig.Must(t, json.Unmarshal(output.JSON, &want))
		if got := rig.RunJSON[any](n, output.Args...); !includes(got, want) {
			t.Errorf("%q gives %v, want %v", output.Args, got, want)
		}
	}
	rig.Equal(t, "the trial's usage", n.Used("sample-trial"), 2)
	rig.Equal(t, "the revoked key", n.Post("sample-revoked", "/extract").Status, http.StatusUnauthorized)
	rig.Equal(t, "the suspended account", n.Post("sample-suspended", "/extract").Code(), "account_suspended")
	charge(t, n, "sample-trial", 1)
	rig.Equal(t, "past the trial's last scan", n.Post("sample-trial", "/extract").Code(), "quota_exhausted")
	rig.Contains(t, "the audit", n.Run("audit"), "The events and the ledger agree.")
}

// includes compares decoded JSON, and lets objects have more members than are wanted.
func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for name, member := range want {
			ok = ok && includes(object[name], member)
		}
		return ok
	case []any:
		array, ok := got.([]any)
		ok = ok && len(array) == len(want)
		for i := range want {
			ok = ok && includes(array[i], want[i])
		}
		return ok
	}
	return got == want
}

func writeSample(t *testing.T, dir string) {
	rig.Must(t, os.MkdirAll(filepath.Dir(dir), 0o755))
	rig.Must(t, os.Mkdir(dir, 0o755))
	n := rig.Start(t, sampleSite(t))
	n.Run("import", "--min-key-length", "8", write(t, n, "account,plan,key,used\nMüller GmbH,starter,sample-revoked,4\nMüller GmbH,starter,sample-starter,\n"+
		"ann@example.com,trial,sample-trial,\nlate,open,sample-suspended,\n"))
	n.Run("key", "revoke", rig.RunJSON[[]key](n, "key", "list", "Müller GmbH")[0].ID)
	n.Run("account", "set", "late", "--suspended", "--rate", "5")
	n.Run("grant", "Müller GmbH", "2", "--reason", "goodwill")
	requests := []string{
		charge(t, n, "sample-starter", 1), charge(t, n, "sample-starter", 9), charge(t, n, "sample-trial", 2),
		n.Post("sample-trial", "/extract?fail").Header.Get("X-Request-ID"), submit(t, n, "sample-starter", "/edits", "page"),
	}
	awaitJob(t, n, "sample-starter", requests[4], "succeeded")
	n.Run("refund", requests[0], "--reason", "blurred")

	commands := [][]string{
		{"key", "list", "Müller GmbH"}, {"statement", "--month", thisMonth()},
		{"statement", "--month", thisMonth(), "--detail", "--account", "Müller GmbH"},
	}
	for _, id := range requests {
		commands = append(commands, []string{"receipt", id})
	}
	var s sample
	for _, args := range commands {
		s.Outputs = append(s.Outputs, sampleOutput{args, rig.RunJSON[json.RawMessage](n, args...)})
	}
	content, err := json.MarshalIndent(s, "", "  ")
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(dir, "sample.json"), append(content, '\n'), 0o644))
	file, err := filepath.Abs(filepath.Join(dir, "backup.tgz"))
	rig.Must(t, err)
	n.Run("backup", file)
	rig.Equal(t, "the exit code", n.Stop(), 0)

	rig.Pack(t, n.DataDir(), filepath.Join(dir, "data_dir.tgz"))
}

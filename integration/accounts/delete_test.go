package accounts

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const importedKey = "an-imported-key-of-acme"

// backUp returns the name of a new backup, and all that is in it.
func backUp(t *testing.T, n *rig.Node, name string) (file, content string) {
	t.Helper()
	file = n.Dir + "/" + name
	n.Run("backup", file)
	packed, err := os.ReadFile(file)
	rig.Must(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	rig.Must(t, err)
	plain, err := io.ReadAll(reader)
	rig.Must(t, err)
	return file, string(plain)
}

// storedBodies is the size of the streams of jobs' files and kept answers.
func storedBodies(n *rig.Node) (size int) {
	type stream struct {
		Name  rig.Stream
		Bytes int
	}
	for _, s := range rig.RunJSON[struct{ NATS struct{ Streams []stream } }](n, "status").NATS.Streams {
		if s.Name == rig.JobsStream || s.Name == rig.AnswersStream {
			size += s.Bytes
		}
	}
	return size
}

func TestADeletedAccountLeavesOnlyItsUsage(t *testing.T) {
	n, backend := start(t)
	const rows = "account,plan,key\nacme,trial," + importedKey + "\n"
	importRows(t, n, rows)
	key := strings.TrimSpace(n.Run("key", "create", "acme", "--name", "the laptop of Ann"))
	run(n, "account set acme --rate 777")
	run(n, "grant acme 50 --reason pack --expires never")
	secret := wantStatus(t, "the notifications", n.Get(key, "/v1/notifications"), http.StatusOK).JSON("data.secret").String()
	keyed := rig.Request{Key: key, Path: "/extract?pages=3", Header: http.Header{"Idempotency-Key": {"first"}}}
	wantStatus(t, "a request whose answer is kept", n.Do(keyed), http.StatusOK)
	submitted := n.Do(rig.Request{Key: key, Path: "/edits?hold=job", Body: []byte("a private upload")})
	job := "/edits/" + wantStatus(t, "a job", submitted, http.StatusAccepted).JSON("id").String()
	running := make(chan *rig.Response)
	go func() { running <- n.Post(key, "/extract?hold=request") }()
	rig.Eventually(t, patience, "the job and the request run", func() bool { return backend.Running() == 2 })
	rig.Equal(t, "bodies are stored", storedBodies(n) > 0, true)

	refused(t, n, "account delete acme", "needs --yes")
	refused(t, n, "account delete acne --yes", `no account "acne"`)
	for _, line := range []string{"account delete acme --yes", "account delete acme --yes", "account show acme"} {
		rig.Contains(t, line, run(n, line), "state deleted")
	}
	backend.Release("request")
	backend.Release("job")
	wantStatus(t, "the request that was running", <-running, http.StatusUnauthorized)
	rig.Eventually(t, patience, "no body is stored", func() bool { return storedBodies(n) == 0 })
	wantStatus(t, "its key", n.Post(key, "/extract"), http.StatusUnauthorized)
	rig.Equal(t, "the list", run(n, "account list --json"), "[]")
	rig.Contains(t, "the statement", run(n, "statement --account acme --month "+time.Now().UTC().Format("2006-01")), "acme,")
	refused(t, n, "account set acme --rate 1", "was deleted")
	refused(t, n, "grant acme 1 --reason r", "was deleted")
	refused(t, n, "key create acme", "account create")
	_, content := backUp(t, n, "after.tgz")
	for _, private := range []string{secret, "the laptop of Ann", "a private upload", `"rate":777`} {
		rig.Equal(t, "a later backup holds "+private, strings.Contains(content, private), false)
	}

	rig.Contains(t, "the import", importRows(t, n, rows), "deleted accounts created again 1", "keys that stay revoked 1")
	rig.Contains(t, "the new account", run(n, "account show acme"), "rate unlimited", "used 3", "remaining 0", "credits 0")
	wantStatus(t, "the imported key", n.Post(importedKey, "/extract"), http.StatusUnauthorized)
	wantStatus(t, "the created key", n.Post(key, "/extract"), http.StatusUnauthorized)
	keyed.Key = n.Key("acme")
	rig.Equal(t, "the keys that are listed", len(rig.RunJSON[[]struct{}](n, "key", "list", "acme")), 1)
	wantStatus(t, "the earlier account's job", n.Get(keyed.Key, job), http.StatusNotFound)
	rig.Equal(t, "the earlier account's Idempotency-Key", n.Do(keyed).Code(), "quota_exhausted")
	rig.Equal(t, "the webhook secret is the same", n.Get(keyed.Key, "/v1/notifications").JSON("data.secret").String() == secret, false)
	wantSoundBooks(t, n)
}

func TestRestoreAndRepairKeepBillingCreditsAndDeletions(t *testing.T) {
	n, backend := start(t)
	run(n, "account create kept --plan starter --cycle-day 15 --billing-id cus_K --overage 4 --concurrency 3 --queue 2")
	const topUp = "grant kept 50 --reason pack --id A-17 --expires never"
	run(n, topUp)
	kept, gone := n.Key("kept"), n.Account("gone", "open")
	const rows = "account,plan,key\nacme,trial," + importedKey + "\n"
	importRows(t, n, rows)
	run(n, "account set acme --rate 777")
	charge(t, n, kept, "5")
	earlier, _ := backUp(t, n, "earlier.tgz")
	run(n, "account delete gone --yes")
	run(n, "account delete acme --yes")
	run(n, "account create acme --plan trial")
	later, _ := backUp(t, n, "later.tgz")
	shown := n.Run("account", "show", "kept", "--json") + n.Run("grant", "list", "kept", "--json")

	check := func(after string, n *rig.Node) {
		rig.Equal(t, "the account after "+after, n.Run("account", "show", "kept", "--json")+n.Run("grant", "list", "kept", "--json"), shown)
		rig.Contains(t, "a repeated grant after "+after, run(n, topUp), "nothing was changed")
		rig.Equal(t, "the credits after "+after, credits(n, kept), 47)
		rig.Contains(t, "the deleted account after "+after, run(n, "account show gone"), "state deleted")
		rig.Equal(t, "the earlier account's rate is back after "+after, strings.Contains(run(n, "account show acme"), "777 per"), false)
		rig.Contains(t, "an import after "+after, importRows(t, n, rows+"gone,open,\n"), "keys that stay revoked 1")
		wantStatus(t, "the key of the deleted account after "+after, n.Post(gone, "/extract"), http.StatusUnauthorized)
		wantStatus(t, "the key of the id that was created again after "+after, n.Post(importedKey, "/extract"), http.StatusUnauthorized)
		wantSoundBooks(t, n)
	}
	restored := rig.Start(t, site(backend))
	restored.Run("restore", later)
	check("a restore", restored)

	n.Kill()
	rig.Must(t, os.RemoveAll(rig.DirectoryStream.Dir(n.DataDir())))
	n.Start()
	rig.Contains(t, "the repair", run(n, "restore --repair --admit "+earlier), `account "acme" was deleted`, `account "gone" was deleted`)
	check("a repair", n)
}

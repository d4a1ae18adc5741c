package retries

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestAnswersAreUnreadableOnDiskAndInABackupThatRestoresThem(t *testing.T) {
	t.Parallel()
	config := site(newBackend(t))
	n := rig.Start(t, config)
	key := n.Account("acme", "open")
	wantFresh(t, "a request without a key", n.Post(key, "/extract"))
	rig.Equal(t, "the messages that it has stored", storedMessages(t, n), 0)
	r := keyed(key, "the secret key", "/echo?name=the-secret-name&size=300000", "the secret text")
	first := wantFresh(t, "the first", n.Do(r))
	backup := filepath.Join(n.Dir, "backup.tgz")
	rig.Equal(t, "the answers in the backup", rig.RunJSON[struct{ Answers int }](n, "backup", backup).Answers, 1)
	n.Kill()

	file, err := os.Open(backup)
	rig.Must(t, err)
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	rig.Must(t, err)
	inBackup, err := io.ReadAll(unzipped)
	rig.Must(t, err)
	var onDisk []byte
	rig.Must(t, filepath.WalkDir(n.DataDir(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		onDisk = append(onDisk, content...)
		return err
	}))
	for place, content := range map[string][]byte{"the backup": inBackup, "the data folder": onDisk} {
		rig.Equal(t, place+" is large enough to hold the answer", len(content) > len(first.Body), true)
		for _, plain := range []string{"secret", "X-Document", "padding", strings.Repeat("x", 16), first.Header.Get("X-Seen-Key")} {
			rig.Equal(t, fmt.Sprintf("%s holds %q", place, plain), bytes.Contains(content, []byte(plain)), false)
		}
	}

	fresh := rig.Start(t, config)
	fresh.Run("restore", backup)
	wantSame(t, "a repeat after the restore", fresh.Do(r), first)
	rig.Equal(t, "the scans charged", fresh.Used(key), 2)
}

func TestADamagedAnswerIsAnErrorUntilItIsRepaired(t *testing.T) {
	t.Parallel()
	backend := newBackend(t)
	n := rig.Start(t, site(backend))
	key := n.Account("acme", "open")
	sound, r := keyed(key, "sound", "/echo", ""), keyed(key, "k", "/echo?size=900000", "")
	soundAnswer, first := wantFresh(t, "the sound one", n.Do(sound)), wantFresh(t, "the first", n.Do(r))
	id, backup := first.Header.Get("X-Request-Id"), filepath.Join(n.Dir, "backup.tgz")
	n.Run("backup", backup)
	n.Stop()
	// The damage is in the last of several chunks, so that an answer could have begun before it is met.
	block := rig.AnswersStream.LastBlock(t, n.DataDir())
	rig.FlipBit(t, block, rig.FileSize(t, block)-5000)
	n.Start()

	damaged := n.Do(r)
	wantRefusal(t, "the repeat", damaged, http.StatusServiceUnavailable, "service_unavailable")
	rig.Equal(t, "it claims to be replayed", damaged.Header.Get(replayedHeader)+damaged.Header.Get("X-Document"), "")
	wantSame(t, "a repeat of the sound one", n.Do(sound), soundAnswer)
	const report = "the kept answer of 1 request cannot be read"
	rig.Eventually(t, patience, "the status names the request", func() bool { return strings.Contains(warnings(n), report+" ("+id) })
	_, err := n.Try("backup", filepath.Join(n.Dir, "whole.tgz"))
	rig.Contains(t, "a whole backup's error", fmt.Sprint(err), id, "--partial")
	rig.Contains(t, "a partial backup", n.Run("backup", "--partial", filepath.Join(n.Dir, "partial.tgz")), id)

	rig.Equal(t, "the answers repaired", rig.RunJSON[struct{ Answers int }](n, "restore", "--repair", backup).Answers, 1)
	wantSame(t, "the repeat after the repair", n.Do(r), first)
	rig.Eventually(t, patience, "the report ends", func() bool { return !strings.Contains(warnings(n), report) })
	rig.Equal(t, "the scans charged", n.Used(key), 2)
	rig.Equal(t, "the calls to the backend", backend.Calls(), 2)
}

func TestAnAnswerIsDeletedOnAnIdleNodeWhenItsTimeIsUp(t *testing.T) {
	t.Parallel()
	config := site(newBackend(t))
	config.Handler = "replay 5s"
	n := rig.Start(t, config)
	key := n.Account("acme", "open")
	r := keyed(key, "k", "/echo", "a document")
	wantFresh(t, "the first", n.Do(r))
	rig.Equal(t, "the answer is stored", storedMessages(t, n) > 0, true)
	rig.Eventually(t, patience, "the answer is deleted", func() bool { return storedMessages(t, n) == 0 })
	wantFresh(t, "the same request", n.Do(r))

	config.Handler = "replay off"
	rig.Must(t, n.Reload(config))
	for range 2 {
		rig.Equal(t, "the status with replay off", n.Do(keyed(key, "off", "/echo", "")).Status, http.StatusCreated)
	}
	rig.Equal(t, "the scans charged", n.Used(key), 4)
}

func TestAHogLeavesRoomForAQuietAccountAndForJobs(t *testing.T) {
	t.Parallel()
	const space, size, count = 16 << 20, 400_000, 50
	config := site(newBackend(t))
	config.App, config.Handler = config.App+"job_space 16MiB", "jobs /edits"
	n := rig.Start(t, config)
	hog, quiet := n.Account("hog", "open"), n.Account("quiet", "open")
	request := func(apiKey string, i int) rig.Request {
		return keyed(apiKey, fmt.Sprint(i), fmt.Sprint("/echo?size=", size), "")
	}
	early := wantFresh(t, "the quiet account's first", n.Do(request(quiet, 0)))
	ids := make([]string, count)
	rig.Parallel(count, 4, func(i int) {
		answer := n.Do(request(hog, i))
		rig.Equal(t, "the hog's status", answer.Status, http.StatusCreated)
		ids[i] = answer.Header.Get("X-Request-Id")
	})
	kept := 0
	for i, id := range ids {
		repeat := n.Do(request(hog, i))
		if repeat.Header.Get(replayedHeader) == "true" {
			kept++
			continue
		}
		wantRefusal(t, "a repeat for which there was no room", repeat, http.StatusConflict, "conflict")
		rig.Contains(t, "its message", string(repeat.Body), id)
		rig.Equal(t, "its Retry-After", repeat.Header.Get("Retry-After"), "")
	}
	if kept*size < space/10 || kept*size > space/5 {
		t.Errorf("the hog keeps %d bytes, want between a tenth and a fifth of %d", kept*size, space)
	}
	rig.Equal(t, "the hog's scans", n.Used(hog), count)

	wantSame(t, "the quiet account's early answer", n.Do(request(quiet, 0)), early)
	late := wantFresh(t, "its second", n.Do(request(quiet, 1)))
	wantSame(t, "its late answer", n.Do(request(quiet, 1)), late)
	job := n.Do(rig.Request{Key: hog, Path: "/edits", Body: make([]byte, space/5)})
	rig.Equal(t, "the status of a large job", job.Status, http.StatusAccepted)
}

func TestANodeServesOnANATSThatHasNoPlaceForAnswers(t *testing.T) {
	t.Parallel()
	denying := func(subjects string) string {
		return `authorization { users: [{user: meter, password: meter, permissions: {publish: {deny: [` + subjects + `]}}}] }`
	}
	for name, test := range map[string]struct{ server, app, cause string }{
		"no permission":          {denying(`"$JS.API.STREAM.*.OBJ_scanmeter_answers", "$O.scanmeter_answers.>"`), "", "permission"},
		"no permission to write": {denying(`"$O.scanmeter_answers.>"`), "", "permission"},
		"no room":                {denying(`"nothing"`), "job_space 1TiB", "insufficient"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nats := rig.NewNATS(t, 1, test.server)
			nats.Start()
			config := site(newBackend(t))
			config.Store, config.App = nats.Store("user meter meter"), plans+test.app
			n := rig.Start(t, config)
			key := n.Account("acme", "open")
			r := keyed(key, "k", "/echo", "a document")
			first := wantFresh(t, "the first", n.Do(r))
			repeat := n.Do(r)
			wantRefusal(t, "the repeat", repeat, http.StatusConflict, "conflict")
			rig.Contains(t, "its message", string(repeat.Body), first.Header.Get("X-Request-Id"))
			rig.Equal(t, "the scans charged", n.Used(key), 1)
			rig.Eventually(t, patience, "the status has a warning", func() bool { return warnings(n) != "" })
			rig.Contains(t, "the warning", warnings(n), "kept answers", string(rig.AnswersStream), test.cause)
			n.Run("backup", filepath.Join(n.Dir, "backup.tgz"))

			// The operator mends it, and the node needs no restart.
			nats.Servers[0].Stop()
			path := filepath.Join(nats.Servers[0].Dir, "nats.conf")
			text, err := os.ReadFile(path)
			rig.Must(t, err)
			rig.Must(t, os.WriteFile(path, bytes.ReplaceAll(text, []byte(test.server), []byte(denying(`"nothing"`))), 0o600))
			nats.Start()
			config.App = plans
			rig.Must(t, n.Reload(config))
			rig.Eventually(t, patience, "the warning ends", func() bool { return warnings(n) == "" })
			r = with(r, "Idempotency-Key", "later")
			later := wantFresh(t, "a later request", n.Do(r))
			wantSame(t, "its repeat", n.Do(r), later)
		})
	}
}

func TestASuccessThatTheStoreFailsToKeepIsNotCharged(t *testing.T) {
	t.Parallel()
	nats, config := rig.StartNATS(t, 1), site(newBackend(t))
	config.Store = nats.Store()
	n := rig.Start(t, config)
	key := n.Account("acme", "open")
	rig.Must(t, nats.JetStream().DeleteStream(t.Context(), string(rig.AnswersStream)))
	for range 2 { // the key is free again
		answer := n.Do(keyed(key, "k", "/echo", "a document"))
		wantRefusal(t, "the request", answer, http.StatusServiceUnavailable, "service_unavailable")
		rig.Equal(t, "a header of the backend", answer.Header.Get("X-Document"), "")
	}
	rig.Equal(t, "the scans charged", n.Used(key), 0)
}

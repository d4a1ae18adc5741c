package damage

import (
	"crypto/sha256"
	"encoding/hex"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

var accounts = flag.Int("accounts", 6000, "how many accounts are stored when NATS runs out of descriptors")

const (
	pagesDamaged = "of the directory cannot be read"
	repairStep   = "restore --repair"
	// keyPages is how many pages of the directory hold keys, which is part of the stored format.
	keyPages = 1024
)

type key struct{ ID, Key string }

// keysApart creates the accounts, and a key for each mention of one. Damage strikes a whole
// page of the directory and keys are random, so a key that shares an earlier one's page is passed over.
func keysApart(t *testing.T, n *rig.Node, accounts ...string) (keys []key) {
	t.Helper()
	for _, account := range slices.Compact(slices.Sorted(slices.Values(accounts))) {
		n.Run("account", "create", account, "--plan", "open")
	}
	taken := map[uint16]bool{}
	for len(keys) < len(accounts) {
		made := rig.RunJSON[key](n, "key", "create", accounts[len(keys)])
		hash := sha256.Sum256([]byte(made.Key))
		rig.Contains(t, "the key's id, which starts its hash", made.ID, hex.EncodeToString(hash[:2]))
		if page := (uint16(hash[0])<<8 | uint16(hash[1])) % keyPages; !taken[page] {
			taken[page], keys = true, append(keys, made)
		}
	}
	return keys
}

func TestALostRevocationDoesNotBringTheKeyBack(t *testing.T) {
	t.Parallel()
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := start(t)
			keys := keysApart(t, n, "acme", "acme")
			good, leaked := keys[0].Key, keys[1]
			earlier, _ := backUp(n, "earlier.tgz")
			wantServed(t, n, good)
			n.Run("key", "revoke", leaked.ID)
			end(n.Process)
			flipAt(t, rig.DirectoryStream, n.DataDir(), `"revoked"`)
			n.Start()

			awaitReport(t, n, "1 page "+pagesDamaged, repairStep)
			wantStatus(t, "the revoked key", n.Post(leaked.Key, "/extract"), http.StatusServiceUnavailable)
			refused(t, n, []string{"key", "revoke", leaked.ID}, "cannot be read")
			backupFails(t, n, earlier, pagesDamaged)

			rig.Contains(t, "the repair", n.Run("restore", "--repair", earlier), "Repaired 1 page", leaked.ID, "comes back revoked")
			rig.Contains(t, "the log", n.Log(), leaked.ID+` of account \"acme\" comes back revoked`)
			wantStatus(t, "the revoked key", n.Post(leaked.Key, "/extract"), http.StatusUnauthorized)
			wantServed(t, n, good)
			rig.Equal(t, "the usage", n.Used(good), 2)
			awaitNoReport(t, n, pagesDamaged)

			end(n.Process)
			n.Start()
			wantStatus(t, "the revoked key after a restart", n.Post(leaked.Key, "/extract"), http.StatusUnauthorized)
			backUp(n, "earlier.tgz")
		})
	}
}

func TestWhatARepairHasBlockedIsAdmittedUnlessTheOperatorBlockedItToo(t *testing.T) {
	t.Parallel()
	n := start(t)
	keys := keysApart(t, n, "acme", "barred", "acme", "acme")
	good, barred, leaked, spare := keys[0].Key, keys[1].Key, keys[2], keys[3]
	earlier, _ := backUp(n, "earlier.tgz")
	n.Run("key", "revoke", leaked.ID)
	n.Run("key", "revoke", spare.ID)
	n.Run("account", "set", "acme", "--scans", "77")
	n.Run("account", "set", "barred", "--suspended=true")
	loseDirectory := func() {
		// Once a second the node notes how far each stream has gone, in 8 bytes each. The directory is the third.
		rig.Eventually(t, patience, "the node has noted that the directory has messages", func() bool {
			return [8]byte(readFile(t, filepath.Join(n.DataDir(), "scanmeter.witness"))[16:]) != [8]byte{}
		})
		n.Kill()
		rig.Must(t, os.RemoveAll(rig.DirectoryStream.Dir(n.DataDir())))
		n.Start()
		awaitReport(t, n, "has lost messages", repairStep)
	}
	loseDirectory()

	want := func(when string, statuses map[string]int) {
		for secret, status := range statuses {
			wantStatus(t, when+", a key", n.Post(secret, "/extract"), status)
		}
	}
	n.Run("restore", "--repair", earlier)
	want("after the repair", map[string]int{good: 403, barred: 403, leaked.Key: 401, spare.Key: 401})
	between, _ := backUp(n, "between.tgz")
	n.Run("key", "revoke", leaked.ID)
	n.Run("account", "set", "barred", "--suspended=true")
	n.Run("restore", "--repair", "--admit", earlier)
	want("after --admit", map[string]int{good: 200, barred: 403, leaked.Key: 401, spare.Key: 200})

	// This backup does not know which of the blocks the operator has confirmed, so the repair asks again.
	loseDirectory()
	rig.Contains(t, "a second repair", n.Run("restore", "--repair", between),
		leaked.ID+` of account "acme" comes back revoked`, `account "barred" comes back suspended`)
}

func TestALostDirectoryIsRepairedFromABackupAndUsageStays(t *testing.T) {
	t.Parallel()
	server := rig.StartNATS(t, 1)
	config := site(rig.NewBackend(t).Address)
	config.Store = server.Store()
	n := rig.Start(t, config)
	importAccounts(t, n, 20)
	earlier, _ := backUp(n, "earlier.tgz")
	wantServed(t, n, importedKey(0))

	server.Servers[0].Kill()
	n.Kill()
	for _, block := range rig.DirectoryStream.Blocks(t, server.Servers[0].Dir) {
		rig.Must(t, os.Remove(block))
	}
	server.Start()
	n.Start()
	wantStatus(t, "a good key, at once", n.Post(importedKey(1), "/extract"), http.StatusServiceUnavailable)
	awaitReport(t, n, pagesDamaged, repairStep)
	refused(t, n, []string{"account", "list"}, "cannot be read")

	foreign, _ := backUp(start(t), "foreign.tgz")
	refused(t, n, []string{"restore", "--repair", foreign}, "another store", "nothing was changed")
	repaired := rig.RunJSON[struct {
		Accounts, Keys int
		Warnings       []string
	}](n, "restore", "--repair", earlier)
	rig.Equal(t, "accounts, keys and warnings", [3]int{repaired.Accounts, repaired.Keys, len(repaired.Warnings)}, [3]int{20, 20, 0})
	wantServed(t, n, importedKey(0))
	rig.Equal(t, "the usage", n.Used(importedKey(0)), 2)
	awaitNoReport(t, n, pagesDamaged)
	n.Run("status", "--check")
}

func TestAPartialBackupListsWhatIsLostAndRestores(t *testing.T) {
	t.Parallel()
	n := start(t)
	keys := keysApart(t, n, "intact", "orphan", "intact")
	intact, orphan, lost := keys[0].Key, keys[1].Key, keys[2]
	n.Run("account", "set", "orphan", "--scans", "77")
	wantServed(t, n, intact)
	n.Stop()
	flipAt(t, rig.DirectoryStream, n.DataDir(), `"scans":77`)
	flipAt(t, rig.DirectoryStream, n.DataDir(), `"account":"intact"`)
	n.Start()

	partial, listed := backUp(n, "partial.tgz", "--partial")
	rig.Contains(t, "the list", listed, "2 pages "+pagesDamaged, `account "orphan" are lost`, lost.ID)
	fresh := start(t)
	rig.Contains(t, "the restore", fresh.Run("restore", partial), lost.ID)
	n.Run("restore", "--repair", partial)
	for _, recovered := range []*rig.Node{fresh, n} {
		rig.Equal(t, "the usage", recovered.Used(intact), 1)
		wantStatus(t, "the lost key", recovered.Post(lost.Key, "/extract"), http.StatusUnauthorized)
		if status := recovered.Post(orphan, "/extract").Status; status == http.StatusOK || status == http.StatusUnauthorized {
			t.Errorf("the key of the lost account got %d", status)
		}
		recovered.Run("account", "set", "orphan", "--plan", "open", "--suspended=false")
		wantServed(t, recovered, orphan)
		backUp(recovered, "whole.tgz")
	}
}

func TestADamagedNameOfTheLogIsStoredAgainUnlessTheLogIsLostToo(t *testing.T) {
	t.Parallel()
	server := rig.StartNATS(t, 1)
	nats := server.Servers[0]
	config := site(rig.NewBackend(t).Address)
	config.Store = server.Store()
	n := rig.Start(t, config)
	good := n.Account("acme", "open")
	damageName := func(key string) {
		n.Stop()
		nats.Stop()
		// The name follows its subject.
		block := rig.DirectoryStream.LastBlock(t, nats.Dir)
		rig.FlipBit(t, block, lastOffset(t, block, key)+int64(len(key))+5)
	}
	damageName(".history")
	server.Start()
	n.Start()
	wantServed(t, n, n.Key("acme")) // the bucket still takes writes

	damageName(".history.again")
	rig.Must(t, os.RemoveAll(rig.LogStream.Dir(nats.Dir)))
	server.Start()
	n.Launch()
	n.AwaitLoaded()
	wantStatus(t, "a good key", n.Get(good, "/v1/quota"), http.StatusServiceUnavailable)
	rig.Contains(t, "the problem", rig.RunJSON[struct{ Problem string }](n, "status").Problem, "the log is empty", "restore a backup")
}

func TestNothingIsTakenForAbsentWhileNATSCanOpenNoFile(t *testing.T) {
	t.Parallel()
	server := rig.StartNATS(t, 1)
	config := site(rig.NewBackend(t).Address)
	config.Store = server.Store()
	n := rig.Start(t, config)
	importAccounts(t, n, *accounts)
	earlier, _ := backUp(n, "earlier.tgz")
	n.Stop()
	n.Start()
	lift := starve(t, server, n)
	if lift == nil {
		t.Skip("this test limits another process's descriptors, which needs Linux")
	}

	backupFails(t, n, earlier, pagesDamaged)
	refused(t, n, []string{"restore", "--repair", earlier}, "short of open files")
	statuses := make([]int, 30)
	rig.Parallel(len(statuses), len(statuses), func(i int) {
		if answer, err := n.Send(rig.Request{Key: importedKey(i)}); err == nil {
			statuses[i] = answer.Status
		}
	})
	for i, status := range statuses {
		if status != http.StatusOK && status != http.StatusServiceUnavailable {
			t.Errorf("good key %d got %d", i, status)
		}
	}
	awaitReport(t, n, pagesDamaged, "short of open files")

	lift()
	for i := range statuses {
		wantServed(t, n, importedKey(i))
	}
	awaitNoReport(t, n, pagesDamaged)
	rig.Equal(t, "the keys in a backup", rig.RunJSON[struct{ Keys int }](n, "backup", earlier).Keys, *accounts)
}

// starve leaves NATS no descriptor, at a time when it needs one to read the directory. It
// returns what ends that, or nil if this system cannot do it.
func starve(t *testing.T, server *rig.NATS, n *rig.Node) (lift func()) {
	for range 4 {
		// NATS keeps a file in memory for 10 s after its last use, and any request that asked would be a use.
		time.Sleep(15 * time.Second)
		lift = server.Servers[0].LimitDescriptors(0)
		_, err := n.Try("backup", filepath.Join(n.Dir, "trial.tgz"))
		if lift == nil || err != nil {
			return lift
		}
		lift() // the node's own survey of the directory came late
	}
	t.Fatal("NATS never needed a descriptor")
	return nil
}

package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

const (
	diskSize = 32 << 20
	// trialAccounts each have a key, a job, a kept answer and a client.
	trialAccounts = 3
)

// trial is one storage fault, on a new store with one node. It keeps its own record of
// what clients were told, and afterwards every answer must agree with that or be a 503.
type trial struct {
	t      *testing.T
	kind   storageKind
	random *mathrand.Rand

	node *rig.Node
	nats *rig.NATS // nil for an embedded store
	// keeper is the process that is struck: the node, or one server of the cluster. Its files are in store.
	keeper     *rig.Process
	keeperName string
	store      string
	disk       *rig.Disk  // of store, if the kind needs one
	stream     rig.Stream // that damage is aimed at

	hasSnapshot bool
	accounts    []*trialAccount
	revokedKey  string
	backupFile  string
	published   int64 // events that were on the usage stream before the fault
	requests    atomic.Int64

	target string // what exactly was struck
	// causeGone is when the fault ended, and served when the first success after that was delivered.
	causeGone, served atomic.Pointer[time.Time]
	recovery          time.Duration // between the two
	outcome           outcome
}

// trialAccount is what one account's client knows.
type trialAccount struct {
	key      string
	job      string   // the path of a job that has succeeded
	receipts []string // of successes from before the fault

	// begun counts requests and jobs as they are sent, and delivered their successes.
	begun, delivered atomic.Int64

	mu         sync.Mutex
	unanswered []string // the client's ids for the requests whose node died
}

// keyed is the account's one request with an Idempotency-Key.
func (a *trialAccount) keyed() rig.Request {
	return rig.Request{Key: a.key, Path: "/extract?pages=7", Header: http.Header{"Idempotency-Key": {"kept"}}}
}

func (a *trialAccount) get(path string) rig.Request {
	return rig.Request{Method: http.MethodGet, Key: a.key, Path: path}
}

func newTrial(t *testing.T, kind storageKind, servers int, random *mathrand.Rand) *trial {
	streams := []rig.Stream{rig.LogStream, rig.LogStream, rig.DirectoryStream, rig.DirectoryStream, rig.UsageStream, rig.JobsStream, rig.AnswersStream, rig.SnapshotsStream}
	tr := &trial{t: t, kind: kind, random: random, stream: streams[random.IntN(len(streams))], target: "the store"}
	parent := rig.Dir(t)
	tr.backupFile = filepath.Join(parent, "backup.tgz")
	if kind.needsDisk {
		tr.disk = rig.SmallDisk(t, diskSize)
		parent = tr.disk.Dir
	}
	tr.store = filepath.Join(parent, "store")
	settings := keyedConfig("data_dir "+tr.store, rig.NewBackend(t))
	settings.App += "plan ample {\nscans 1000000\n" + manyPolls + "\n}"
	settings.Handler += "\npublic /health"
	if servers > 0 {
		tr.startCluster(servers)
		settings.Store = tr.nats.Store()
	}
	tr.node = rig.Start(t, settings)
	if servers == 0 {
		tr.keeper = tr.node.Process
	}
	return tr
}

// startCluster starts servers of which the first has its files in tr.store.
func (tr *trial) startCluster(servers int) {
	tr.nats = newNATS(tr.t, servers, "")
	first := tr.nats.Servers[0]
	tr.keeper, tr.keeperName = first.Process, first.Name
	text, err := os.ReadFile(natsConfig(first))
	rig.Must(tr.t, err)
	rig.Must(tr.t, os.WriteFile(natsConfig(first), bytes.Replace(text, []byte(first.Dir), []byte(tr.store), 1), 0o600))
	tr.nats.Start()
}

// giveKeeperTheLead asks a cluster to have every stream led by the server that is struck, since
// only a leader's files are read. A server that is damaged may refuse, and then the others lead.
func (tr *trial) giveKeeperTheLead() {
	if tr.nats == nil {
		return
	}
	js := tr.nats.JetStream()
	ctx, cancel := context.WithTimeout(tr.t.Context(), 5*time.Second)
	defer cancel()
	rig.Parallel(len(allStreams), len(allStreams), func(i int) {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			attempt, cancel := context.WithTimeout(ctx, time.Second)
			stream, err := js.Stream(attempt, string(allStreams[i]))
			leads := err == nil && stream.CachedInfo().Cluster.Leader == tr.keeperName
			if err == nil && !leads && currentReplicas(stream) == size {
				_, _ = js.Conn().RequestWithContext(attempt, "$JS.API.STREAM.LEADER.STEPDOWN."+string(allStreams[i]),
					fmt.Appendf(nil, `{"placement": {"preferred": %q}}`, tr.keeperName))
			}
			cancel()
			if leads {
				return
			}
		}
	})
}

func (tr *trial) run() {
	tr.fillStore()
	if tr.random.IntN(2) == 0 {
		tr.giveKeeperTheLead()
	}
	logged := len(tr.node.Log())
	tr.kind.strike(tr)
	if tr.kind.damages {
		tr.outcome = tr.judgeDamage(logged)
	} else {
		tr.outcome = tr.judgeRecovery()
	}
}

// fillStore gives every stream something to lose.
func (tr *trial) fillStore() {
	table := []byte("account,plan,key\n")
	for i := range trialAccounts {
		tr.accounts = append(tr.accounts, &trialAccount{key: rand.Text()})
		table = fmt.Appendf(table, "account-%d,ample,%s\n", i, tr.accounts[i].key)
	}
	tr.node.Run("import", writeFile(tr.t, table))
	created := rig.RunJSON[struct{ ID, Key string }](tr.node, "key", "create", "account-0")
	tr.revokedKey = created.Key
	rig.Equal(tr.t, "status before the key is revoked", tr.node.Get(tr.revokedKey, "/v1/quota").Status, http.StatusOK)
	tr.node.Run("key", "revoke", created.ID)

	if tr.kind.damages && tr.stream == rig.SnapshotsStream && tr.nats == nil {
		for range 250 { // enough for a node to take a snapshot as it stops
			tr.extract(tr.accounts[0])
		}
		tr.node.Stop()
		tr.node.Start()
		tr.hasSnapshot = len(tr.stream.Blocks(tr.t, tr.store)) > 0
	}
	for _, a := range tr.accounts {
		a.job = tr.runJob(a)
		a.begun.Add(1)
		rig.Equal(tr.t, "a request with an Idempotency-Key", tr.node.Do(a.keyed()).Status, http.StatusOK)
		a.delivered.Add(1)
		for range 3 {
			a.receipts = append(a.receipts, "/v1/receipts/"+tr.extract(a).Header.Get("X-Request-ID"))
		}
	}
	rig.Eventually(tr.t, patience, "the events are published", func() bool { return tr.node.Metric("scanmeter_events_unpublished") == 0 })
	tr.published = tr.delivered()
}

// delivered counts the successes of all accounts.
func (tr *trial) delivered() (sum int64) {
	for _, a := range tr.accounts {
		sum += a.delivered.Load()
	}
	return sum
}

// runJob submits a job, waits for its result and returns its path.
func (tr *trial) runJob(a *trialAccount) string {
	a.begun.Add(1)
	job := tr.node.Do(rig.Request{Key: a.key, Path: "/edits", Body: []byte("page")}).Header.Get("Location")
	rig.Eventually(tr.t, patience, "a job has its result", func() bool {
		return job != "" && tr.node.Get(a.key, job+"/result").JSON("success").Bool()
	})
	a.delivered.Add(1)
	return job
}

// extract makes one request and records how it ended. Its status is 0 if no answer came.
func (tr *trial) extract(a *trialAccount) *rig.Response {
	id := "r" + strconv.FormatInt(tr.requests.Add(1), 10)
	a.begun.Add(1)
	before := a.delivered.Load()
	answer, err := tr.node.Send(rig.Request{Key: a.key, Header: http.Header{"X-Request-Id": {id}}})
	switch {
	case err != nil:
		a.mu.Lock()
		defer a.mu.Unlock()
		a.unanswered = append(a.unanswered, id)
		return &rig.Response{}
	case answer.JSON("success").Bool():
		used, _ := strconv.ParseInt(answer.Header.Get("X-IDParse-Scans-Used"), 10, 64)
		if used <= before {
			tr.t.Errorf("a success says that %d scans are used, after %d were delivered", used, before)
		}
		a.delivered.Add(1)
		if tr.causeGone.Load() != nil {
			tr.served.CompareAndSwap(nil, new(time.Now()))
		}
	// A node without descriptors cannot connect to the backend.
	case answer.Status == http.StatusServiceUnavailable, answer.Code() == "upstream_error" && tr.kind.needsLimits:
	default:
		tr.t.Errorf("an extraction got %d %s", answer.Status, answer.Body)
	}
	return answer
}

// startLoad has every account send one request after another. It returns once each has had a few answers.
func (tr *trial) startLoad() (stop func()) {
	var stopped atomic.Bool
	var begun, running sync.WaitGroup
	for _, a := range tr.accounts {
		begun.Add(1)
		first := 2 + tr.random.IntN(5)
		running.Go(func() {
			for i := 1; i <= first || !stopped.Load(); i++ {
				answer := tr.extract(a)
				if i == first {
					begun.Done()
				}
				if i > first+20 || answer.Status != http.StatusOK { // a burst, and then a trickle
					time.Sleep(50 * time.Millisecond)
				}
			}
		})
	}
	begun.Wait()
	stop = func() {
		stopped.Store(true)
		running.Wait()
	}
	tr.t.Cleanup(stop)
	return stop
}

// askAll asks for all that clients know the answer to, and returns how many questions got 503.
func (tr *trial) askAll() (refused int64) {
	var asking sync.WaitGroup
	var refusals atomic.Int64
	ask := func(question rig.Request, isRight func(*rig.Response) bool) {
		asking.Go(func() {
			tr.requests.Add(1)
			answer := tr.node.Do(question)
			if answer.Status == http.StatusServiceUnavailable {
				refusals.Add(1)
			} else if !isRight(answer) {
				tr.t.Errorf("%s got a wrong answer: %d %s", question.Path, answer.Status, answer.Body)
			}
		})
	}
	ask(rig.Request{Method: http.MethodGet, Key: tr.revokedKey, Path: "/v1/quota"}, func(r *rig.Response) bool { return r.Status == http.StatusUnauthorized })
	for _, a := range tr.accounts {
		least := a.delivered.Load()
		ask(a.get("/v1/quota"), func(r *rig.Response) bool {
			// A request that got 503 may stand charged for a moment, so judgeRecovery looks again at rest.
			used := r.JSON("data.used").Int()
			return r.Status == http.StatusOK && least <= used && used <= a.begun.Load()
		})
		ask(a.keyed(), func(r *rig.Response) bool {
			return r.Header.Get(replayedHeader) == "true" && r.JSON("pages").Int() == 7
		})
		ask(a.get(a.job+"/result"), func(r *rig.Response) bool { return string(r.Body) == `{"success": true, "pages": 1}` })
		for _, path := range a.receipts {
			ask(a.get(path), func(r *rig.Response) bool { return r.JSON("data.outcome").String() == "charged" })
		}
	}
	asking.Wait()
	return refusals.Load()
}

// tryBackup reports whether a backup was written. It must be whole then, and else leave the earlier file.
func (tr *trial) tryBackup() bool {
	const earlier = "the earlier backup"
	if err := os.WriteFile(tr.backupFile, []byte(earlier), 0o600); err != nil {
		tr.t.Errorf("%v", err)
	}
	output, err := tr.node.Try("backup", tr.backupFile, "--json")
	if err != nil {
		kept, _ := os.ReadFile(tr.backupFile)
		rig.Equal(tr.t, "a failed backup left the earlier file", string(kept) == earlier, true)
		return false
	}
	var got struct {
		Accounts, Keys, Events int64
		JobFiles               int64 `json:"job_files"`
	}
	if json.Unmarshal([]byte(output), &got) != nil || got.Accounts != trialAccounts || got.Keys != trialAccounts+1 || got.JobFiles < trialAccounts || got.Events < tr.published {
		tr.t.Errorf("a backup succeeded and is not whole; the stream has had %d events or more: %s", tr.published, output)
	}
	return true
}

// judgeRecovery wants the node to serve again by itself, with nothing lost and no alarm left.
func (tr *trial) judgeRecovery() outcome {
	tr.node.AwaitListening()
	rig.Eventually(tr.t, patience, "the node serves again", func() bool { return tr.extract(tr.accounts[0]).Status == http.StatusOK })
	tr.recovery = tr.served.Load().Sub(*tr.causeGone.Load())
	if tr.nats == nil && tr.recovery > resumeWithin {
		tr.t.Errorf("the node served again only after %v", tr.recovery)
	}
	tr.runJob(tr.accounts[0])
	awaitStatus(tr.t, tr.node, "the node is at rest, with no warning", func(s status) bool { return s.sound() && s.Holds+s.Unpublished == 0 })
	rig.Equal(tr.t, "questions refused", tr.askAll(), 0)
	rig.Equal(tr.t, "a backup is written", tr.tryBackup(), true)
	tr.wantExactTotals()
	return exact
}

// judgeDamage wants right answers or 503, and with any 503 that status and the log say why.
// logged is the length of the node's log before the fault.
func (tr *trial) judgeDamage(logged int) outcome {
	says := func(text string) bool { return strings.Contains(tr.node.Log()[logged:], text) }
	rig.Eventually(tr.t, patience, "the node is ready, or says that it will not be", func() bool {
		return !tr.node.Alive() || says("refusing to serve") && tr.listens() || tr.node.Metric("scanmeter_ready") == 1 && tr.listens()
	})
	if !tr.node.Alive() {
		rig.Equal(tr.t, "the node that ended names its store", says(tr.store), true)
		return allRefused
	}
	refused, backedUp := tr.askAll(), tr.tryBackup()
	for _, a := range tr.accounts {
		if tr.extract(a).Status != http.StatusOK {
			refused++
		}
	}
	if refused == 0 && backedUp {
		s := awaitStatus(tr.t, tr.node, "the node is at rest or warns", func(s status) bool { return !s.sound() || s.Holds+s.Unpublished == 0 })
		if s.sound() {
			tr.wantExactTotals()
			return exact
		}
		tr.wantExactUsage()
		return exactReported
	}

	// A refusal may also have come from an election, or a restart of the embedded server. Then all is there afterwards.
	s := awaitStatus(tr.t, tr.node, "status explains the refusals, or they have ended", func(s status) bool {
		return !s.sound() || s.Holds+s.Unpublished == 0 && tr.askAll() == 0 && tr.tryBackup()
	})
	if s.sound() {
		tr.wantExactTotals()
		return exact
	}
	rig.Equal(tr.t, "the log has an error", says(`"level":"error"`), true)
	if s.Ready {
		tr.wantExactUsage()
		return partRefused
	}
	return allRefused
}

func (tr *trial) listens() bool {
	_, err := tr.node.Send(rig.Request{Method: http.MethodGet, Path: "/readyz"})
	return err == nil
}

// wantExactUsage wants each account charged for its successes, and besides only for
// requests whose node died before it answered, and whose receipts say so.
func (tr *trial) wantExactUsage() {
	for i, a := range tr.accounts {
		least, most := a.delivered.Load(), a.delivered.Load()
		for _, id := range a.unanswered {
			receipt := tr.node.Get(a.key, "/v1/receipts/"+id)
			if receipt.JSON("data.outcome").String() == "charged" {
				least, most = least+1, most+1
			} else if receipt.Status == http.StatusServiceUnavailable {
				most++
			}
		}
		answer := tr.node.Get(a.key, "/v1/quota")
		if used := answer.JSON("data.used").Int(); answer.Status != http.StatusServiceUnavailable && (used < least || used > most) {
			tr.t.Errorf("account %d has used %d scans, and was charged for %d: %d %s", i, used, least, answer.Status, answer.Body)
		}
	}
}

// wantExactTotals also wants the events to add up to the ledger's totals.
func (tr *trial) wantExactTotals() {
	tr.wantExactUsage()
	if _, err := tr.node.Try("audit"); err != nil {
		tr.t.Errorf("status has no warning, but: %v", err)
	}
}

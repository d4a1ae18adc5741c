package jobs

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

const (
	// An account may keep one more answer only if all that it then keeps is at most one part in
	// freeParts of what is free. So each account takes less than the one before, and none takes the last of it.
	freeParts = 4
	// answerOverhead is about what the store needs for a file beside its body, so that tiny answers count too.
	answerOverhead = 1 << 10

	answerRoomSubject problem.Subject = "room for answers"
)

var (
	errNoShare = errors.New("its account has its share of the room for answers")
	logNoRoom  = rate.Sometimes{Interval: time.Minute}
)

// Answers keeps the answers to requests with an Idempotency-Key, encrypted, for as long as the ledger has their purchases.
type Answers struct {
	Files  AnswerFiles
	Ledger *ledger.Ledger
	Logger *zap.Logger
	// Problems is told of answers that cannot be read, and of a store that has no place for any.
	Problems *problem.Board
	// Space returns the most bytes that all answers may take, or 0 on a node that keeps none.
	Space func() int64

	patrol problem.Patrol[string]
	// unsettled is the size of each account's answers that this node is storing, and that the ledger does not count yet.
	unsettled map[quota.AccountID]int64
	mu        sync.Mutex
}

// Answer is a success of the backend that is to be kept.
type Answer struct {
	Status int
	// A repeat's answer has headers of its own already. It loses those named in Removed, and then gains Header.
	Removed []string
	Header  http.Header
	Body    *spool.Buffer
}

// Keep stores the answer of an unpaid purchase, and then calls settle with the room that it takes, or with 0 if there
// was none. If the store fails, Keep returns its error and does not call settle.
func (a *Answers) Keep(ctx context.Context, p *quota.Purchase, secret Secret, answer Answer, settle func(size int64)) error {
	size := answer.Body.Len() + answerOverhead
	for name, values := range answer.Header {
		size += int64(len(name) + len(strings.Join(values, "")))
	}
	a.countUnsettled(p.Account, size)
	defer a.countUnsettled(p.Account, -size)

	err := a.checkShare(ctx, p.Account, 0)
	if err == nil {
		// This deletes the file only if the ledger has no use for it once settle has returned.
		defer a.shelf().drop(ctx, answerName(p.AnswerID()))
		// In the format of a kept answer, every header's value is escaped.
		head := Head{Status: answer.Status, Removed: answer.Removed, Header: mapValues(answer.Header, url.PathEscape)}
		_, err = put(ctx, sealedFiles{a.Files, secret}, answerName(p.AnswerID()), head, answer.Body.Reader())
	}
	if err == nil { // other nodes may have used the same room meanwhile
		err = a.checkShare(ctx, p.Account, size)
	}
	switch {
	case err == nil:
		settle(size)
	case errors.Is(err, errNoShare), errors.Is(err, ErrFull):
		logNoRoom.Do(func() {
			a.Logger.Warn("an answer was not kept, so a repeat of its request gets 409; job_space sets the room for answers",
				zap.String("account", string(p.Account)), zap.Int64("bytes", size), zap.Error(err))
		})
		settle(0)
	default:
		return err
	}
	return nil
}

func (a *Answers) countUnsettled(account quota.AccountID, change int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.unsettled == nil {
		a.unsettled = map[quota.AccountID]int64{}
	}
	a.unsettled[account] += change
	if a.unsettled[account] == 0 {
		delete(a.unsettled, account)
	}
}

// checkShare fails with errNoShare if an account's answers, unsettled ones included, are too large a part of
// the free room. stored is the size of the answer at hand if that is in the store already, and otherwise 0.
func (a *Answers) checkShare(ctx context.Context, account quota.AccountID, stored int64) error {
	free, err := a.Files.Free(ctx, a.Space())
	if err != nil {
		return err
	}
	a.mu.Lock()
	unsettled := a.unsettled[account]
	a.mu.Unlock()
	own, _ := a.Ledger.AnswerBytes(account)
	if own+unsettled > (free+stored)/freeParts {
		return fmt.Errorf("%w, which has %s free", errNoShare, words.Count(max(0, free), "byte"))
	}
	return nil
}

// Send writes the kept answer of a purchase to w. After an error, what w has got must not reach a client.
func (a *Answers) Send(ctx context.Context, p *quota.Purchase, secret Secret, w http.ResponseWriter) error {
	name := answerName(p.AnswerID())
	file, err := open(ctx, sealedFiles{a.Files, secret}, name)
	if err == nil {
		header := w.Header()
		for _, field := range file.Removed {
			delete(header, field)
		}
		for field, values := range mapValues(file.Header, unescape) {
			header[field] = slices.Concat(header[field], values)
		}
		w.WriteHeader(file.Status)
		_, err = io.Copy(w, file.Body)
	}
	if errors.Is(err, ErrNoFile) {
		a.patrol.Doubt(name)
	}
	return err
}

func unescape(value string) string {
	value, _ = url.PathUnescape(value) // Keep has escaped it
	return value
}

func mapValues(header http.Header, change func(string) string) http.Header {
	header = header.Clone()
	for _, values := range header {
		for i := range values {
			values[i] = change(values[i])
		}
	}
	return header
}

// Reserve has the store set room aside for answers, and reports a problem while it cannot. See [AnswerFiles].
// A node that keeps no answers needs the store only while other nodes' answers are in it.
func (a *Answers) Reserve(ctx context.Context, raise bool) (err error) {
	space := a.Space()
	if _, all := a.Ledger.AnswerBytes(""); space > 0 || all > 0 {
		err = a.Files.Reserve(ctx, space, raise)
	}
	switch {
	case err == nil:
		a.Problems.Clear(answerRoomSubject)
	case errors.Is(err, ErrFull):
		a.Problems.Report(problem.Problem{
			Subject: answerRoomSubject, What: "the room for kept answers is not set up, so a repeat with an Idempotency-Key may get no answer: " + err.Error(),
			Remedy: `give the NATS user the permissions for that stream and the server room for job_space, or lower job_space, or set "replay off"`,
		})
	}
	return err
}

func (a *Answers) shelf() shelf { return shelf{AnswerFile{}, a.Files, a.Ledger, a.Logger} }

// Sweep deletes the answers that the ledger is done with.
func (a *Answers) Sweep(ctx context.Context) error { return a.shelf().sweep(ctx) }

// Run deletes the answers whose time is up, until ctx ends.
func (a *Answers) Run(ctx context.Context) { a.shelf().keepSweeping(ctx, func() {}) }

// Patrol looks for answers that cannot be read and reports them, until ctx ends. It checks their stored digests, and needs no key.
func (a *Answers) Patrol(ctx context.Context) {
	a.patrol.Run(ctx, a.shelf().patrolConfig(a.Problems, "kept answers", func(names []string) (what, remedy string) {
		ids := make([]quota.RequestID, len(names))
		for i, name := range names {
			ids[i] = parseAnswerName(name).Request
		}
		return fmt.Sprintf("the kept answer of %s cannot be read (%s)", words.Count(len(ids), "request"), words.Some(ids)),
			`if NATS is short of open files this ends when it has them again, and otherwise run "restore --repair FILE" with a backup that has the answer, ` +
				`or "refund" the request and use "backup --partial" until its answer expires`
	}))
}

func answerName(id quota.AnswerID) string {
	return id.Request.String() + "_" + hex.EncodeToString(id.Digest[:])
}

// parseAnswerName reads what answerName writes. A name that is not ours gives an id that no purchase has.
func parseAnswerName(name string) (id quota.AnswerID) {
	request, digits, _ := strings.Cut(name, "_")
	id.Request, _ = uuid.Parse(request)
	decoded, _ := hex.DecodeString(digits)
	copy(id.Digest[:], decoded)
	return id
}

// AnswerFile is the [Kind] of kept answers.
type AnswerFile struct{}

// Required implements [Kind].
func (AnswerFile) Required(records Records) (names []string) {
	for _, id := range records.KeptAnswers() {
		names = append(names, answerName(id))
	}
	return names
}

// Need implements [Kind].
func (AnswerFile) Need(l *ledger.Ledger, name string) Need {
	id := parseAnswerName(name)
	p, found := l.Purchase(id.Digest)
	switch {
	case !found || p.Request != id.Request:
		return Unneeded
	case !p.Paid:
		return Expected
	case p.AnswerSize > 0:
		return Required
	}
	return Unneeded
}

// Describe implements [Kind].
func (AnswerFile) Describe(name string) string {
	return "the kept answer of request " + parseAnswerName(name).Request.String()
}

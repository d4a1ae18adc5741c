package quota_test

import (
	"bytes"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// model is the rules at their plainest: it keeps lists of all that happened,
// and counts through them for every answer.
type model struct {
	now         time.Time
	elapsed     time.Duration
	silence     [2]time.Duration // of each node
	maintenance bool

	slots    []slot
	lines    []line
	requests []*request                      // open ones, in the order in which they reached their stage
	families map[quota.RequestID]quota.KeyID // of the charged ones
	refunded map[quota.RequestID]bool
	notices  map[quota.RequestID][]quota.Outcome
}

type slot struct {
	account quota.AccountID
	family  quota.KeyID // "" for a slot in the account's own window
	lane    quota.Lane
	at      time.Duration
}

// period is a month of an account, or its whole trial.
type period struct {
	account quota.AccountID
	name    string
}

func periodOf(account quota.AccountID, trial bool, at time.Time) period {
	if trial {
		return period{account, "trial"}
	}
	if account != acme {
		at = at.AddDate(0, 0, 1-zoesCycleDay)
	}
	return period{account, at.Format("2006-01")}
}

type line struct {
	period                     period
	charged, imported, granted quota.Scans
	family                     quota.KeyID
}

type request struct {
	quota.Admit              // a copy, whose terms a raise replaces
	other       *quota.Terms // the best offered for the other kind of period
	node        int
	covered     bool // it is settling, and its wait is over
	stage       quota.Outcome
	held        quota.Scans
	taken       time.Time
}

func (q *request) period() period { return periodOf(q.Account, q.Terms.Once, q.taken) }

type standing struct{ limit, used, held quota.Scans }

func (s standing) limited() bool { return s.limit != quota.Unlimited }

func (s standing) leaves(cost quota.Scans) bool {
	return !s.limited() || cost <= max(0, s.limit-s.used)
}

func (s standing) frees(cost quota.Scans) bool {
	return !s.limited() || cost <= max(0, s.limit-s.used-s.held)
}

func (m *model) standing(p period, terms *quota.Terms) standing {
	s := standing{limit: terms.Included + terms.Overage}
	for _, l := range m.lines {
		if l.period == p {
			s.used += l.charged + l.imported
			s.limit += l.granted
		}
	}
	for _, q := range m.requests {
		if q.period() == p {
			s.held += q.held
		}
	}
	if terms.Included == quota.Unlimited {
		s.limit = quota.Unlimited
	}
	return s
}

// available is the standing of a request, which has only what both its account and its key have.
func (m *model) available(p period, terms *quota.Terms, key quota.KeyLimits) standing {
	ofAccount, ofKey := m.standing(p, terms), standing{limit: key.Scans}
	if !key.Capped {
		return ofAccount
	}
	for _, l := range m.lines {
		if l.period == p && l.family == key.Family {
			ofKey.used += l.charged
		}
	}
	for _, q := range m.requests {
		if q.period() == p && q.KeyLimits.Family == key.Family {
			ofKey.held += q.held
		}
	}
	if !ofAccount.limited() {
		return ofKey
	}
	left := min(ofAccount.limit-ofAccount.used, ofKey.limit-ofKey.used)
	free := min(ofAccount.limit-ofAccount.used-ofAccount.held, ofKey.limit-ofKey.used-ofKey.held)
	return standing{limit: quota.MaxScans, used: quota.MaxScans - left, held: left - free}
}

func (m *model) availableTo(q *request) standing {
	return m.available(q.period(), q.Terms, q.KeyLimits)
}

func (m *model) present(c *quota.Admit) standing {
	return m.available(periodOf(c.Account, c.Terms.Once, m.now), c.Terms, c.KeyLimits)
}

func (m *model) inStage(account quota.AccountID, stage quota.Outcome) []*request {
	return slices.DeleteFunc(slices.Clone(m.requests), func(q *request) bool {
		return q.Account != account || q.stage != stage || stage == quota.Admitted && q.Terms.Concurrency == 0
	})
}

func (m *model) drop(q *request) {
	m.requests = slices.DeleteFunc(m.requests, func(other *request) bool { return other == q })
}

// entry moves the clock to that of an entry by the given node.
func (m *model) entry(node int, now time.Time) {
	step := max(0, now.Sub(m.now))
	m.now, m.elapsed = now, m.elapsed+step
	m.silence[node] = 0
	m.silence[1-node] += min(step, 5*time.Second)
	for _, q := range slices.Clone(m.requests) {
		if m.silence[q.node] > 20*time.Second {
			m.drop(q)
			if q.stage != quota.Admitted {
				m.notices[q.Request] = append(m.notices[q.Request], quota.Gone)
			}
		}
	}
	m.wake()
}

// verdict runs the checks of scans and places.
func (m *model) verdict(c *quota.Admit) quota.Outcome {
	s := m.present(c)
	running, queued := len(m.inStage(c.Account, quota.Admitted)), len(m.inStage(c.Account, quota.Queued))
	if c.Shadow { // those that would have been queued are running
		queued = max(queued, running-c.Terms.Concurrency)
	}
	switch {
	case s.limited() && s.used >= s.limit:
		return quota.Exhausted
	case s.limited() && s.used+s.held >= s.limit && !c.Shadow:
		return quota.Waiting
	case c.Terms.Concurrency == 0, queued == 0 && running < c.Terms.Concurrency:
		return quota.Admitted
	case queued < c.Terms.Queue:
		return quota.Queued
	}
	return quota.QueueFull
}

func (m *model) enter(q *request, stage quota.Outcome) {
	m.drop(q)
	if stage != quota.Waiting && stage != quota.Queued && stage != quota.Admitted {
		return
	}
	q.stage, q.taken = stage, m.now
	if stage != quota.Waiting {
		q.held = q.Reserve
		if s := m.present(&q.Admit); s.limited() {
			q.held = max(0, min(q.Reserve, s.limit-s.used-s.held))
		}
	}
	m.requests = append(m.requests, q)
}

// wake moves the first of a line on, until none can move.
func (m *model) wake() {
	for _, account := range accounts {
		m.wakeSettling(account)
		for _, q := range m.inStage(account, quota.Queued) {
			if q.Terms.Concurrency > 0 && len(m.inStage(account, quota.Admitted)) >= q.Terms.Concurrency {
				break
			}
			q.stage = quota.Admitted
			m.notices[q.Request] = append(m.notices[q.Request], quota.Admitted)
		}
		m.wakeWaiting(account)
	}
}

// wakeWaiting goes through those who wait for scans. One that lacks only its key's holds up only that key's others.
func (m *model) wakeWaiting(account quota.AccountID) {
	var stuck []quota.KeyID
	for _, q := range m.inStage(account, quota.Waiting) {
		if q.KeyLimits.Capped && slices.Contains(stuck, q.KeyLimits.Family) {
			continue
		}
		q.taken = m.now
		m.choosePeriod(q, 1, m.availableTo(q).frees(1), true)
		outcome := m.verdict(&q.Admit)
		switch {
		case outcome != quota.Waiting:
			m.enter(q, outcome)
			m.notices[q.Request] = append(m.notices[q.Request], outcome)
		case m.standing(q.period(), q.Terms).frees(1):
			stuck = append(stuck, q.KeyLimits.Family)
		default:
			return
		}
	}
}

// wakeSettling ends the wait of each success that fits beside the holds which are sure of their scans.
func (m *model) wakeSettling(account quota.AccountID) {
	waiters := slices.DeleteFunc(m.inStage(account, quota.Settling), func(q *request) bool { return q.covered })
	for _, q := range waiters {
		sure := *m
		sure.requests = slices.DeleteFunc(slices.Clone(m.requests), func(other *request) bool { return other.stage == quota.Settling && !other.covered })
		if sure.availableTo(q).frees(q.held) {
			q.covered = true
			m.notices[q.Request] = append(m.notices[q.Request], quota.Done)
		}
	}
	for _, q := range waiters {
		if q.covered || m.availableTo(q).leaves(q.held) {
			continue
		}
		m.choosePeriod(q, q.held, false, true)
		if !m.availableTo(q).leaves(q.held) {
			m.drop(q)
			m.notices[q.Request] = append(m.notices[q.Request], quota.Insufficient)
		}
		m.wakeSettling(account)
		return
	}
}

// choosePeriod moves a request between a trial and a monthly plan, if it gets its scans only there, or better there.
func (m *model) choosePeriod(q *request, cost quota.Scans, fits, mayWait bool) {
	if q.other == nil {
		return
	}
	here, there := m.standing(q.period(), q.Terms), m.standing(periodOf(q.Account, q.other.Once, q.taken), q.other)
	includedHere := standing{limit: here.limit - q.Terms.Overage, used: here.used}.leaves(cost) || !here.limited()
	includedThere := standing{limit: there.limit - q.other.Overage, used: there.used}.leaves(cost) || !there.limited()
	here, there = m.availableTo(q), m.available(periodOf(q.Account, q.other.Once, q.taken), q.other, q.KeyLimits)
	stuck := !fits && (!mayWait || !here.leaves(cost))
	if stuck && there.leaves(cost) || includedThere && there.frees(cost) && (!fits || !includedHere) {
		terms := *q.other
		terms.Concurrency, terms.Queue = q.Terms.Concurrency, q.Terms.Queue
		q.Terms, q.other = &terms, q.Terms
		if q.stage != quota.Settling || q.covered {
			q.held = 0
		}
	}
}

// raise gives each open request of the account, oldest first, the better of each limit.
func (m *model) raise(account quota.AccountID, offered *quota.Terms) {
	oldestFirst := slices.SortedFunc(slices.Values(m.requests), func(a, b *request) int { return bytes.Compare(a.Request[:], b.Request[:]) })
	for _, q := range oldestFirst {
		if q.Account != account {
			continue
		}
		monthIsOver := q.stage != quota.Waiting && periodOf(account, false, q.taken).name < periodOf(account, false, m.now).name
		terms, before := *q.Terms, q.other
		switch {
		case terms.Once == offered.Once:
			terms = mostScans(terms, offered, monthIsOver)
		case q.other != nil:
			q.other = new(mostScans(*q.other, offered, monthIsOver))
		case !monthIsOver:
			q.other = offered
		}
		if q.stage == quota.Waiting || q.stage == quota.Queued {
			terms.Concurrency, terms.Queue = max(terms.Concurrency, offered.Concurrency), max(terms.Queue, offered.Queue)
			if q.Terms.Concurrency == 0 || offered.Concurrency == 0 {
				terms.Concurrency = 0
			}
		}
		q.Terms = &terms
		otherRose := q.other != nil && (before == nil || before.Included != q.other.Included || before.Overage != q.other.Overage)
		if otherRose && q.stage == quota.Settling && !q.covered {
			m.choosePeriod(q, q.held, false, true)
		}
	}
	m.wake()
}

// mostScans raises the limit, and the included scans too unless their period is over.
func mostScans(terms quota.Terms, offered *quota.Terms, monthIsOver bool) quota.Terms {
	periodIsOver := monthIsOver && !terms.Once
	switch {
	case terms.Included == quota.Unlimited:
	case offered.Included == quota.Unlimited && periodIsOver:
		terms.Overage = quota.MaxScans - terms.Included
	case offered.Included == quota.Unlimited:
		terms.Included = quota.Unlimited
	default:
		limit := max(terms.Included+terms.Overage, offered.Included+offered.Overage)
		if !periodIsOver {
			terms.Included = max(terms.Included, offered.Included)
		}
		terms.Overage = limit - terms.Included
	}
	return terms
}

// window takes a slot in the account's window and in the key's, if both have one. It describes
// the window that stays full for longer, or else the one with less room.
func (m *model) window(c *quota.Admit) (w quota.Window, full bool) {
	own, key := slot{account: c.Account, lane: c.Lane, at: m.elapsed}, slot{account: c.Account, family: c.KeyLimits.Family, at: m.elapsed}
	w = m.windowWith(own, map[quota.Lane]quota.Rate{quota.Requests: c.Terms.Rate, quota.Polls: c.Terms.PollRate}[c.Lane])
	ofKey := m.windowWith(key, map[quota.Lane]quota.Rate{quota.Requests: c.KeyLimits.Rate}[c.Lane])
	ofKey.OfKey = true
	switch {
	case ofKey.RetryIn > 0 && ofKey.RetryIn >= w.RetryIn:
		return ofKey, true
	case w.RetryIn > 0:
		return w, true
	}
	if w.Limit > 0 {
		m.slots = append(m.slots, own)
	}
	if ofKey.Limit > 0 {
		m.slots = append(m.slots, key)
	}
	if ofKey.Limit > 0 && (w.Limit == 0 || ofKey.Remaining < w.Remaining) {
		return ofKey, false
	}
	return w, false
}

// windowWith describes a window as it would be with one more slot. RetryIn is set if it has no room for that.
func (m *model) windowWith(wanted slot, rate quota.Rate) quota.Window {
	if rate.Limit == 0 {
		return quota.Window{}
	}
	var leaveIn []time.Duration
	for _, s := range m.slots {
		if s.account == wanted.account && s.family == wanted.family && s.lane == wanted.lane && m.elapsed-s.at < rate.Per {
			leaveIn = append(leaveIn, s.at+rate.Per-m.elapsed)
		}
	}
	if surplus := len(leaveIn) - int(rate.Limit); surplus >= 0 {
		return quota.Window{Limit: rate.Limit, ResetIn: leaveIn[0], RetryIn: leaveIn[surplus]}
	}
	leaveIn = append(leaveIn, rate.Per)
	return quota.Window{Limit: rate.Limit, Remaining: rate.Limit - int64(len(leaveIn)), ResetIn: leaveIn[0]}
}

// answer is the part of a result that the model predicts.
type answer struct {
	Outcome, Would quota.Outcome
	Window         quota.Window
}

func (m *model) admit(node int, c *quota.Admit) answer {
	var refusals []quota.Outcome
	if m.maintenance && c.Lane != quota.Counted {
		refusals = append(refusals, quota.Maintenance)
		if !c.Shadow {
			return answer{Outcome: quota.Maintenance}
		}
	}
	window, full := m.window(c)
	if full {
		refusals = append(refusals, quota.RateLimited)
		if !c.Shadow {
			return answer{Outcome: quota.RateLimited, Window: window}
		}
	}
	if c.Lane != quota.Counted {
		m.raise(c.Account, c.Terms)
	}
	outcome := quota.Admitted
	if c.Reserve > 0 {
		outcome = m.verdict(c)
		if c.Shadow {
			if outcome == quota.Exhausted || outcome == quota.QueueFull {
				refusals = append(refusals, outcome)
			}
			outcome = quota.Admitted
		}
		m.enter(&request{Admit: *c, node: node}, outcome)
	}
	return answer{Outcome: outcome, Would: append(refusals, quota.Unknown)[0], Window: window}
}

func (m *model) find(node int, id quota.RequestID) *request {
	for _, q := range m.requests {
		if q.Request == id && q.node == node {
			return q
		}
	}
	return nil
}

func (m *model) settle(node int, c *quota.Settle) answer {
	q := m.find(node, c.Request)
	if q == nil || q.stage == quota.Waiting || q.stage == quota.Queued {
		return answer{Outcome: quota.Gone}
	}
	if q.stage == quota.Settling && !q.covered {
		return answer{Outcome: quota.Settling}
	}
	m.choosePeriod(q, c.Cost, m.availableTo(q).frees(c.Cost-q.held), c.Wait)
	s := m.availableTo(q)
	m.drop(q)
	a := answer{Outcome: quota.Charged}
	if s.limited() && c.Cost > q.held+max(0, s.limit-s.used-s.held) {
		waits := c.Wait && c.Cost <= s.limit-s.used
		switch {
		case waits && !q.Shadow:
			q.stage, q.held, q.covered = quota.Settling, c.Cost, false
			m.requests = append(m.requests, q)
			return answer{Outcome: quota.Settling}
		case !q.Shadow:
			return answer{Outcome: quota.Insufficient}
		case !waits:
			a.Would = quota.Insufficient
		}
	}
	m.lines = append(m.lines, line{period: q.period(), charged: c.Cost, family: q.KeyLimits.Family})
	m.families[q.Request] = q.KeyLimits.Family
	return a
}

func (m *model) apply(node int, command quota.Command) answer {
	defer m.wake()
	switch c := command.(type) {
	case *quota.Admit:
		return m.admit(node, c)
	case *quota.Settle:
		return m.settle(node, c)
	case *quota.Release:
		q := m.find(node, c.Request)
		if q == nil {
			return answer{Outcome: quota.Gone}
		}
		m.drop(q)
	case *quota.Refund:
		if m.refunded[c.Request] {
			return answer{Outcome: quota.Conflict}
		}
		m.refunded[c.Request] = true
		m.lines = append(m.lines, line{period: periodOf(c.Charge.Account, c.Charge.Trial, c.Charge.Admitted.Time()), charged: -c.Charge.Scans, family: m.families[c.Request]})
	case *quota.Grant:
		m.lines = append(m.lines, line{period: periodOf(c.Account, c.Terms.Once, m.now), granted: c.Scans})
	case *quota.Import:
		p := periodOf(c.Account, c.Terms.Once, m.now)
		m.lines = slices.DeleteFunc(m.lines, func(l line) bool { return l.period == p && l.imported != 0 })
		m.lines = append(m.lines, line{period: p, imported: c.Scans})
	case *quota.Raise:
		m.raise(c.Account, c.Terms)
	case *quota.RaiseKey:
		for _, q := range m.requests {
			if key := &q.KeyLimits; q.Account == c.Account && key.Family == c.KeyID {
				key.Capped, key.Scans = key.Capped && c.KeyLimits.Capped, max(key.Scans, c.KeyLimits.Scans)
			}
		}
	case *quota.SetMaintenance:
		m.maintenance = c.On
	}
	return answer{Outcome: quota.Done}
}

package admin

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

const (
	routeLower = "limits/lower"
	// answerAfter is how long a roll call stays open at least. An idle node holds no lease, so only its answer shows that it runs.
	answerAfter = 3 * time.Second
)

// Lowering asks to bring the store's limits down to those in the node's configuration.
type Lowering struct {
	// Confirm lowers them. Without it, the answer only says what that would drop.
	Confirm bool `json:"confirm,omitempty"`
}

// Lowered says what lowering the limits drops.
type Lowered struct {
	// Changes names each limit that is lower in the configuration. It is "" if none is.
	Changes string `json:"changes"`
	events.Drop
	Done bool `json:"done"`
	// Warning says what could not be lowered all the way.
	Warning string `json:"warning,omitempty"`
}

// Below returns those of some limits that are below the others, and 0 for the rest.
// A limit that is 0 among the others does not exist, so any is below it.
func Below(some, others natsstore.Limits) natsstore.Limits {
	return natsstore.Limits{
		Retention:  below(some.Retention, others.Retention),
		EventBytes: below(some.EventBytes, others.EventBytes),
		JobBytes:   below(some.JobBytes, others.JobBytes),
	}
}

func below[T ~int64](one, other T) T {
	if other == 0 || one < other {
		return one
	}
	return 0
}

// Compare puts each of some limits that is not 0 beside the other's, in the words of the configuration.
func Compare(some, others natsstore.Limits) string {
	age := func(d time.Duration) string {
		if d%(24*time.Hour) == 0 {
			return fmt.Sprintf("%dd", d/(24*time.Hour))
		}
		return d.String()
	}
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	return strings.TrimSuffix(
		contrast("retention", some.Retention, others.Retention, age)+
			contrast("the size of retention", some.EventBytes, others.EventBytes, size)+
			contrast("job_space", some.JobBytes, others.JobBytes, size), ", ")
}

func contrast[T ~int64](name string, one, other T, write func(T) string) string {
	switch {
	case one == 0:
		return ""
	case other == 0:
		return fmt.Sprintf("%s is %s against no limit, ", name, write(one))
	}
	return fmt.Sprintf("%s is %s against %s, ", name, write(one), write(other))
}

// A roll call is open while its number is odd.
func isOpen(rollCall uint64) bool { return rollCall%2 == 1 }

// AnswerRollCall adds a node's limits to a roll call, if that is still open.
func AnswerRollCall(ctx context.Context, history events.History, rollCall uint64, own quota.NodeLimits) error {
	return history.Update(ctx, func(k *quota.Kept) bool {
		k.Answers = append(k.Answers, own)
		return k.RollCall == rollCall && isOpen(rollCall)
	})
}

// nextRollCall opens a roll call or closes it, and returns its new number.
func (s *Service) nextRollCall(ctx context.Context, open bool) (number uint64, err error) {
	err = s.history().Update(ctx, func(k *quota.Kept) bool {
		k.RollCall, k.Answers = k.RollCall+1, nil
		if isOpen(k.RollCall) != open {
			k.RollCall++
		}
		number = k.RollCall
		return true
	})
	return number, err
}

// askNodes returns the limits of every running node. It waits for each node that holds a lease to answer, or to lose it.
func (s *Service) askNodes(ctx context.Context, progress func(done, total int)) ([]quota.NodeLimits, error) {
	number, err := s.nextRollCall(ctx, true)
	if err != nil {
		return nil, err
	}
	for began := time.Now(); time.Since(began) < 2*quota.Lease; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(answerAfter / 10):
		}
		if err := s.barrier(); err != nil { // which also ages the leases of dead nodes
			return nil, err
		}
		kept, nodes := s.Ledger.Kept(), s.Ledger.Status().Totals.Nodes
		progress(len(kept.Answers), nodes)
		if kept.RollCall != number {
			return nil, conflict("nothing was done: somebody else is lowering the limits")
		}
		if len(kept.Answers) >= nodes && time.Since(began) > answerAfter {
			return kept.Answers, nil
		}
	}
	return nil, conflict("nothing was done: a running node does not say what its limits are")
}

func lower(ctx context.Context, x *exchange, report *reporter[None]) (answer Lowered, err error) {
	order, err := receive[Lowering](x)
	if err != nil {
		return answer, err
	}
	s := x.service
	if err := s.catchUp(); err != nil {
		return answer, err
	}
	stored, err := s.Store.Limits(ctx)
	if err != nil {
		return answer, err
	}
	wanted := Below(s.Limits, stored)
	answer.Changes = Compare(wanted, stored)
	if answer.Changes == "" {
		return answer, nil
	}
	answer.Drop, err = s.history().Preview(ctx, wanted.Retention, wanted.EventBytes, report.during("reading events"))
	if err != nil {
		return answer, err
	}
	// The end of the roll call has every node compare its limits with the store's again.
	defer func() { _, _ = s.nextRollCall(context.WithoutCancel(ctx), false) }()
	nodes, err := s.askNodes(ctx, report.during("asking the nodes"))
	if err != nil {
		return answer, err
	}
	for _, node := range nodes {
		// A node that serves no jobs has no job_space.
		theirs := natsstore.Limits{Retention: node.Retention, EventBytes: node.EventBytes, JobBytes: cmp.Or(node.JobBytes, wanted.JobBytes)}
		if higher := Compare(Below(wanted, theirs), theirs); higher != "" {
			return answer, conflict("nothing was done: node %s is set higher (here %s there); give every node the lower limits first", node.Node, higher)
		}
	}
	if !order.Confirm {
		return answer, nil
	}
	answer.Warning, err = s.lowerLimits(ctx, wanted)
	answer.Done = err == nil
	return answer, err
}

// lowerLimits drops events in the right order, and records that, before NATS can drop any.
func (s *Service) lowerLimits(ctx context.Context, wanted natsstore.Limits) (warning string, err error) {
	history := s.history()
	if err := history.Begin(ctx); err != nil {
		return "", err
	}
	if err := history.Expire(ctx, wanted.Retention); err != nil {
		return "", err
	}
	if err := s.Store.SetLimits(ctx, natsstore.Limits{Retention: wanted.Retention, JobBytes: wanted.JobBytes}); err != nil {
		return "", err
	}
	if wanted.EventBytes != 0 {
		// The room to spare is for what is published before the new cap is in force.
		if _, err := history.Fit(ctx, wanted.EventBytes, wanted.EventBytes/16); err != nil {
			return "", err
		}
		if err := s.Store.SetLimits(ctx, natsstore.Limits{EventBytes: wanted.EventBytes}); err != nil {
			return "", err
		}
	}
	now, err := s.Store.Limits(ctx)
	if wanted.JobBytes != 0 && now.JobBytes > wanted.JobBytes {
		warning = fmt.Sprintf("job_space is %s for now, because no job's file is dropped; run this again once they have expired", humanize.IBytes(uint64(now.JobBytes)))
	}
	return warning, err
}

// Lower has a node say what lowering the store's limits to its own would drop, and do it if that is confirmed.
func (c Client) Lower(ctx context.Context, order Lowering, progress func(Step)) (Lowered, error) {
	response, err := c.postJSON(ctx, routeLower, order)
	if err != nil {
		return Lowered{}, err
	}
	return follow[None, Lowered](ctx, response, progress, nil)
}

// Describe says in a sentence what is dropped.
func (l Lowered) Describe() string {
	if l.Drop == (events.Drop{}) {
		return "no usage event"
	}
	return fmt.Sprintf("about %s of free requests, and about %s of charges and the like, with their receipts, refunds and detail",
		words.Count(l.Free, "usage event"), words.Count(l.Others, "usage event"))
}

// Accepted lists the losses of usage events that the operator has accepted.
type Accepted struct {
	Losses []string `json:"losses"`
}

func (s *Service) acceptLoss(ctx context.Context, _ None) (Accepted, error) {
	if err := s.catchUp(); err != nil {
		return Accepted{}, err
	}
	losses, err := s.history().Accept(ctx)
	answer := Accepted{Losses: []string{}}
	for _, loss := range losses {
		answer.Losses = append(answer.Losses, loss.String())
	}
	return answer, err
}

package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// answerAfter is how long a roll call stays open at least. An idle node holds no lease, so only its answer shows that it runs.
const answerAfter = 3 * time.Second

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

// AnswerRollCall adds a node's limits to a roll call, if that is still open and lacks them.
func AnswerRollCall(ctx context.Context, history events.History, number uint64, own quota.NodeLimits) error {
	return history.Update(ctx, func(k *quota.Kept) bool {
		call := &k.RollCall
		if call.Number != number || !call.Open || slices.Contains(call.Answers, own) {
			return false
		}
		call.Answers = append(call.Answers, own)
		return true
	})
}

// nextRollCall opens a roll call or closes it, and returns its new number.
func (s *Service) nextRollCall(ctx context.Context, open bool) (number uint64, err error) {
	err = s.history().Update(ctx, func(k *quota.Kept) bool {
		number = k.RollCall.Number + 1
		k.RollCall = quota.RollCall{Number: number, Open: open}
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
		call, nodes := s.Ledger.Kept().RollCall, s.Ledger.Status().Totals.Nodes
		progress(len(call.Answers), nodes)
		if call.Number != number {
			return nil, conflict("nothing was done: somebody else is lowering the limits")
		}
		if len(call.Answers) >= nodes && time.Since(began) > answerAfter {
			return call.Answers, nil
		}
	}
	return nil, conflict("nothing was done: a running node does not say what its limits are")
}

func (s *Service) lower(ctx context.Context, order Lowering, report *reporter[None]) (answer Lowered, err error) {
	if err := s.catchUp(); err != nil {
		return answer, err
	}
	stored, err := s.Store.Limits(ctx)
	if err != nil {
		return answer, err
	}
	wanted := s.Limits.Below(stored)
	answer.Changes = wanted.Compare(stored)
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
		if higher := wanted.Below(theirs).Compare(theirs); higher != "" {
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
		enforce := func() error { return s.Store.SetLimits(ctx, natsstore.Limits{EventBytes: wanted.EventBytes}) }
		if err := history.Shrink(ctx, wanted.EventBytes, enforce); err != nil {
			return "", err
		}
	}
	if err := history.SpaceMilestones(ctx); err != nil {
		return "", err
	}
	now, err := s.Store.Limits(ctx)
	if wanted.JobBytes != 0 && now.JobBytes > wanted.JobBytes {
		warning = fmt.Sprintf("job_space is %s for now, because no job's file is dropped; run this again once they have expired", humanize.IBytes(uint64(now.JobBytes)))
	}
	return warning, err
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

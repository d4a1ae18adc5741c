package export

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// A worker looks for work every idleStep, and every busyStep while it has some. It starts at most
	// maxInFlight requests in a step, which keeps it below the 1,000 a second that Stripe allows.
	idleStep, busyStep = 250 * time.Millisecond, 50 * time.Millisecond
	// tryWithin bounds a try, from before the ledger hears of it. It is below [quota.ExportLease].
	tryWithin = 10 * time.Second
	// renewAfter is how long an owner with items to send stays silent.
	renewAfter = quota.ExportLease / 3
	// finishWithin is how long the requests under way may take once the node closes.
	finishWithin = 2 * time.Second
	// After failing for handOverAfter, an owner leaves the export to the other nodes
	// for handOverFor, in case only its own key or network is at fault.
	handOverAfter, handOverFor = time.Minute, time.Second
	// maxCandidates bounds the items that a step looks at: so many that have been tried, and so many that have not.
	maxCandidates = 200
)

// worker runs one export on one node. Only its own goroutine uses it, but for ended.
type worker struct {
	*Exporter
	name quota.ExportName

	reader reader
	pace   pacer
	ended  chan attempt

	renewed   time.Time // when it last sent a command that renews its lease
	restUntil time.Time // while it hands over
}

// attempt is one try at an item, with its outcome once it has ended.
type attempt struct {
	item quota.ExportItem
	outcome
}

func newWorker(x *Exporter, name quota.ExportName) *worker {
	return &worker{
		Exporter: x, name: name,
		reader: reader{open: x.Feed}, pace: newPacer(), ended: make(chan attempt, maxInFlight),
	}
}

func (w *worker) run(ctx context.Context) {
	// Work goes on for a moment after ctx, because a request that is cut off may have arrived.
	work, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	context.AfterFunc(ctx, func() { time.AfterFunc(finishWithin, stop) })
	for ctx.Err() == nil {
		pause := idleStep
		busy := w.step(work)
		if busy || w.pace.busy() {
			pause = busyStep
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	var reports []quota.ItemReport
	for w.pace.busy() {
		reports = append(reports, w.end(<-w.ended))
	}
	if len(reports) > 0 { // the ledger sends what is queued as it closes
		w.Ledger.Submit(&quota.StepExport{Name: w.name, Reports: reports, Release: true}, ledger.Options{})
	}
}

// step does what can be done now, and reports whether there was anything.
func (w *worker) step(ctx context.Context) bool {
	if w.Ledger.Ready() != nil || w.Ledger.Restoring() {
		return false
	}
	var reports []quota.ItemReport
	for range len(w.ended) {
		reports = append(reports, w.end(<-w.ended))
	}
	if len(reports) > 0 {
		w.do(ctx, &quota.StepExport{Name: w.name, Reports: reports})
	}

	c := w.configured(w.name)
	if c.Destination != nil && !c.begun.IsDone() {
		return false
	}
	export, exists := w.Ledger.Export(w.name)
	if !exists {
		w.begin(c)
		return false
	}
	w.warn(w.warnings(export, c.Destination))
	if !w.takeTurn(ctx, c, export) {
		return false
	}
	read := w.read(ctx, c.Destination, export)
	tried := !export.Paused && (read || export.Waiting > 0) && w.try(ctx, c.Destination, export)
	return read || tried
}

// takeTurn reports whether this node should work on the export now. If it owns the export and should not, it gives it up.
func (w *worker) takeTurn(ctx context.Context, c configured, export quota.ExportView) bool {
	able := c.Destination != nil && c.begin().Settings == export.Settings
	mine := export.Owner == w.Ledger.Incarnation()
	anothers := !mine && export.Owner != 0
	othersMayDoBetter := !able || export.Doubtful == 0 && w.pace.stuck(time.Now())
	switch {
	case mine && othersMayDoBetter && !w.pace.busy():
		w.do(ctx, &quota.StepExport{Name: w.name, Release: true})
		w.restUntil = time.Now().Add(handOverFor)
		return false
	case !able || anothers || time.Now().Before(w.restUntil):
		return false
	case !mine && !w.pace.busy():
		w.pace.takeOver(export, time.Now())
	}
	return true
}

// begin is for an export that the ledger lacks. If the configuration has
// it, it was forgotten, or was refused because an older node was running.
func (w *worker) begin(c configured) {
	if c.Destination == nil {
		w.warn(nil)
		return
	}
	if inactive, ok := errors.AsType[*quota.InactiveError](c.begun.Err()); ok {
		if status := w.Ledger.Status(); status.Version < inactive.Needs {
			refusal := quota.InactiveError{Needs: inactive.Needs, Active: status.Version, Behind: status.Behind}
			w.warn(map[topic]warning{ofProgress: {"has not begun: " + refusal.Error(), "it then begins by itself"}})
			return
		}
	}
	w.beginAgain(w.name)
}

// do waits for a command's outcome for as long as it takes, so that the worker never has to guess whether it was applied.
func (w *worker) do(ctx context.Context, command quota.Command) quota.Outcome {
	w.renewed = time.Now()
	call := w.Ledger.Submit(command, ledger.Options{})
	select {
	case <-call.Done():
		return call.Result().Outcome
	case <-ctx.Done():
		return quota.Unknown
	}
}

// firsts returns each customer's first waiting item, unless a request for that customer is under
// way. Stripe takes one call for a customer at a time, and a correction must follow its charge.
func (w *worker) firsts() []quota.ExportItem {
	seen := map[quota.BillingID]bool{}
	var tried, untried int
	return w.Ledger.ExportItems(w.name, func(item *quota.ExportItem) bool {
		if item.Listed != "" || seen[item.Customer] {
			return false
		}
		seen[item.Customer] = true
		count := &untried
		if item.Tries > 0 {
			count = &tried
		}
		*count++
		return *count <= maxCandidates && !w.pace.sending(item.Customer)
	})
}

// hindrance says why an item must be listed and not sent. It is empty if the item may be sent.
func (w *worker) hindrance(d Destination, export quota.ExportView, item quota.ExportItem, now quota.Instant) quota.Hindrance {
	if item.Doubts > 0 && now >= item.Tried.Add(rememberedFor) {
		return quota.InDoubt
	}
	if item.Scans < 0 && !item.Forced && item.Doubts == 0 && w.Ledger.ExportWithholds(w.name, item) {
		return quota.ChargeNotSent
	}
	return d.hindrance(export, item, now)
}

// try lists the items that can no longer be sent, and starts the requests that are due. It reports whether there were any.
func (w *worker) try(ctx context.Context, d Destination, export quota.ExportView) bool {
	began, now := time.Now(), w.Ledger.Now()
	step := &quota.StepExport{Name: w.name}
	var sendable []quota.ExportItem
	for _, item := range w.firsts() {
		why := w.hindrance(d, export, item, now)
		if why == "" {
			sendable = append(sendable, item)
		} else {
			step.Reports = append(step.Reports, quota.ItemReport{Item: item.ID, List: why})
		}
	}
	for _, item := range w.pace.choose(sendable, began) {
		step.Try = append(step.Try, item.ID)
	}
	found := len(step.Try)+len(step.Reports) > 0
	if !found && time.Since(w.renewed) < renewAfter {
		return false
	}
	outcome := w.do(ctx, step)
	if outcome != quota.Done || len(step.Try) == 0 {
		return found
	}
	// The items are read again, since only now is it certain that they will not change.
	for _, item := range w.Ledger.ExportItems(w.name, func(item *quota.ExportItem) bool { return slices.Contains(step.Try, item.ID) }) {
		w.pace.start(item, began)
		go func() {
			// A node that was held up since it chose the item sends nothing: another may own the export by now.
			ctx, cancel := context.WithDeadline(ctx, tryDeadline(began))
			defer cancel()
			w.ended <- attempt{item, d.send(ctx, w.Exporter, item)}
		}()
	}
	return true
}

// tryDeadline is by the wall clock, since the monotonic one stands still while a machine is suspended.
func tryDeadline(began time.Time) time.Time { return began.Round(0).Add(tryWithin) }

// end takes note of an attempt's outcome, and returns what the ledger is to be told.
func (w *worker) end(a attempt) quota.ItemReport {
	w.pace.end(a, time.Now())
	a.Item = a.item.ID
	if a.Fate == quota.Arrived && a.item.Scans > 0 && w.Ledger.Now() > a.item.PeriodEnd.Add(invoiceDelay) {
		a.List = quota.SentLate
	}
	return a.ItemReport
}

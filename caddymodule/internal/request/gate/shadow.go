package gate

import (
	"time"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// In shadow mode a request takes the same steps as any other, with two differences. A refusal is
// noted and not sent, which enforce decides. And the client's time is its own: nothing that
// the client or the backend does is cut off, and Scanmeter's own waits are short.

// shadowPatience is how long shadow mode lets the ledger or the key source delay a request, at each step.
const shadowPatience = time.Second

// enforce is the one place where shadow mode overrules a refusal. It returns the refusal
// that the client is to get. In shadow mode it notes the request's first one, and returns nil.
func (g *Gate) enforce(r *Request, refused *refusal.Refusal) *refusal.Refusal {
	if refused == nil || !r.shadow || refused.Cause == refusal.ClientLeft {
		return refused
	}
	g.noteFault(r, refused)
	if v := r.Visit; v.facts.Shadowed == nil {
		v.facts.Shadowed = refused
		g.logShadowed.Do(func() {
			g.Logger.Info("shadow: would have refused", zap.String("code", string(refused.Code())),
				zap.String("account", string(v.report.Account)), zap.String("request_id", v.facts.RequestID))
		})
	}
	return nil
}

// patience is how long the request waits for the ledger or the key source, at a step that has the given limit.
func (r *Request) patience(limit time.Duration) time.Duration {
	if r.shadow {
		return shadowPatience
	}
	return limit
}

// timeLeft is how long an upload, a wait for the backend or a call to it may take, or 0 for no limit.
func (g *Gate) timeLeft(r *Request) time.Duration {
	switch {
	case r.shadow:
		return 0
	case r.Deadline.IsZero():
		return g.Timeout
	}
	return max(1, min(g.Timeout, time.Until(r.Deadline)*9/10))
}

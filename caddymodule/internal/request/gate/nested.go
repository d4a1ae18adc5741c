package gate

import (
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

// serveMeteredElsewhere leaves the counting to the outer handler, and adds this one's own conditions.
func (v *Visit) serveMeteredElsewhere() error {
	v.metered, v.account, v.plan = true, v.outer.account, v.outer.plan
	if v.account == "" { // a job, checked when it was submitted
		return handlersOwn(v.next(v.w, v.marked()))
	}
	defer v.body.close()
	refusal := v.checkNesting()
	if refusal == nil {
		refusal = v.checkRequest()
	}
	if v.stands(refusal) {
		return v.conclude(refusal)
	}
	v.watchBody()
	v.prepare()
	err := v.next(v.w, v.marked())
	if err != nil && v.body.overLimit() && v.stands(v.bodyTooLarge()) {
		return v.conclude(v.bodyTooLarge())
	}
	return handlersOwn(err)
}

// checkNesting refuses a request that this handler should limit or queue, and no longer can.
func (v *Visit) checkNesting() *dialect.Refusal {
	unenforced := v.outer.shadow && !v.shadow && !v.route.Public && !v.route.Free
	if !unenforced && v.jobEndpoint() == nil {
		return nil
	}
	if v.gate.conflict.Allow(time.Second) {
		v.gate.Logger.Error("an earlier scanmeter handler has admitted this request, so this one can neither enforce limits behind its shadow " +
			"nor queue a job; give the earlier handler a matcher that leaves these routes out")
	}
	return dialect.Refuse(dialect.Unavailable, "This route is not set up correctly. Nothing was charged. Contact the service's operator.")
}

// neverCharged is the rule of a route that a later handler declares free or public.
var neverCharged, _ = verdict.Compile(verdict.Spec{Success: "false"})

// judge returns the settings that judge the answer. A handler nearer to the backend knows it better.
func (v *Visit) judge(given *backend.Caller) *backend.Caller {
	for inner := v.inner; inner != nil; inner = inner.inner {
		if inner.route.Free || inner.route.Public {
			return &backend.Caller{Rule: neverCharged, MaxResponse: given.MaxResponse, Logger: given.Logger}
		}
		if inner.gate.OwnRule {
			given = inner.gate.Caller
		}
	}
	return given
}

package gate

import (
	"net/http"
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/dialect"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/upload"
)

func isUpgrade(r *http.Request) bool {
	return len(r.Header["Upgrade"]) > 0 || r.Method == http.MethodConnect
}

// checkHead runs the checks that need neither the ledger nor the body.
func (v *Visit) checkHead() *dialect.Refusal {
	for _, feature := range v.route.Requires {
		if !v.plan.Has(feature) {
			return dialect.Refuse(dialect.FeatureNotInPlan, "This route needs the feature %q, which plan %q does not include. Change to a plan that does.", feature, v.planName())
		}
	}
	if !v.route.Free && isUpgrade(v.r) {
		return dialect.Refuse(dialect.InvalidRequest, "This route is metered by its answers, so it cannot switch protocols. Send a plain HTTP request.")
	}
	if limit := v.bodyLimit(); v.r.ContentLength > limit {
		return dialect.Refuse(dialect.TooLarge, "The request body has %d bytes; the limit is %d. Send a smaller one.", v.r.ContentLength, limit)
	}
	return nil
}

// checkRequest runs the checks of features and of the upload.
func (v *Visit) checkRequest() *dialect.Refusal {
	if refusal := v.checkHead(); refusal != nil || len(v.route.Uploads) == 0 {
		return refusal
	}
	inQuery := slices.ContainsFunc(v.route.Uploads, func(rules *upload.Rules) bool { return rules.InQuery(v.r.URL) })
	if v.r.ContentLength == 0 && !inQuery && (v.r.Method == http.MethodGet || v.r.Method == http.MethodHead || v.r.Method == http.MethodDelete) {
		return nil // no upload is meant
	}
	body, refusal := v.wholeBody()
	if refusal != nil {
		return refusal
	}
	for _, rules := range v.route.Uploads {
		if refusal := rules.Check(v.r, body); refusal != nil {
			return uploadRefusal(refusal)
		}
	}
	return nil
}

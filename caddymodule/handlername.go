package caddymodule

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// location is where a handler stands in the configuration.
type location struct {
	// site is the host and the paths that lead to the handler, such as api.example.com/tika,
	// or "default". It has no port or IP address, since those may differ between nodes.
	site string
	// server is the name of Caddy's HTTP server, such as srv0.
	server string
}

// locate returns the location of the handler that ctx is provisioning.
func locate(ctx caddy.Context) (at location) {
	for _, routes := range enclosingRoutes(ctx) {
		if own := provisioning(routes); own >= 0 && len(routes[own].MatcherSets) > 0 {
			at.site += hostAndPath(routes[own].MatcherSets[0])
		}
	}
	at.site = fmt.Sprintf("%.100s", cmp.Or(at.site, "default"))
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		at.server = server.Name()
	}
	return at
}

// hostAndPath joins the first host name and the first path that a route matches. Either may be missing.
func hostAndPath(matchers caddyhttp.MatcherSet) string {
	var hosts, paths []string
	for _, matcher := range matchers {
		switch m := matcher.(type) {
		case *caddyhttp.MatchHost:
			hosts = slices.DeleteFunc(slices.Clone(*m), isIP)
		case *caddyhttp.MatchPath:
			paths = *m
		}
	}
	return cmp.Or(hosts...) + strings.TrimRight(cmp.Or(paths...), "/*")
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// nameAmong returns the name under which the ledger keeps what is h's own: its capacity or its
// tasks. It is the same on every node and after a reload that adds other sites, and differs from
// that of every other handler for which needsName is true. It is "@" and the site, as in
// @api.example.com/tika. Further handlers at the same site get "#2", "#3" and so on.
//
// Call it once all the handlers are provisioned. needsName must be true of h.
func (h *Handler) nameAmong(needsName func(*Handler) bool) string {
	// Caddy provisions its servers in any order, and each one's handlers as they are written.
	handlers := slices.SortedStableFunc(slices.Values(h.app.handlers), func(a, b *Handler) int {
		return cmp.Or(cmp.Compare(a.Directive, b.Directive), cmp.Compare(a.location.server, b.location.server))
	})
	handlers = slices.DeleteFunc(handlers, func(other *Handler) bool { return !needsName(other) })
	handlers = slices.CompactFunc(handlers, (*Handler).sameAs)
	own := slices.IndexFunc(handlers, h.sameAs)
	site := handlers[own].location.site
	earlier := slices.DeleteFunc(handlers[:own], func(other *Handler) bool { return other.location.site != site })
	if len(earlier) == 0 {
		return "@" + site
	}
	return fmt.Sprintf("@%s#%d", site, len(earlier)+1)
}

// sameAs reports whether two handlers are one, or come from one directive of a Caddyfile.
func (h *Handler) sameAs(other *Handler) bool {
	return h == other || h.Directive != 0 && h.Directive == other.Directive
}

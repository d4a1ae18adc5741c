package console

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/standing"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	pageSize = 20
	// mostNearest is how many accounts the overview names as nearest their limit.
	mostNearest = 6
)

// filter selects a page of accounts. An empty field matches every account.
type filter struct {
	text    string // in lower case
	state   standing.State
	plan    quota.PlanName
	byShare bool
	page    int // from 1
}

func parseFilter(query url.Values) (filter, error) {
	text, sort := strings.TrimSpace(query.Get("q")), cmp.Or(query.Get("sort"), "used")
	page, badPage := strconv.Atoi(cmp.Or(query.Get("page"), "1"))
	f := filter{text: strings.ToLower(text), state: standing.State(query.Get("state")), plan: quota.PlanName(query.Get("plan")), byShare: sort == "share", page: page}
	switch {
	case len(text) > directory.MaxAccountID:
		return f, refuse(http.StatusBadRequest, "The search has %d bytes; no account id has more than %d.", len(text), directory.MaxAccountID)
	case f.state != "" && !slices.Contains(standing.States, f.state):
		return f, refuse(http.StatusBadRequest, "The state must be one of %s.", standing.States)
	case sort != "used" && !f.byShare:
		return f, refuse(http.StatusBadRequest, "The sort must be used or share.")
	case badPage != nil || page < 1:
		return f, refuse(http.StatusBadRequest, "The page must be a whole number from 1.")
	}
	return f, nil
}

func (f *filter) selects(r *row) bool {
	return (f.state == "" || r.State == f.state) && (f.plan == "" || r.Plan == f.plan) && strings.Contains(r.folded, f.text)
}

// listing is the data of the console's overview.
type listing struct {
	AsOf    time.Time        `json:"as_of"`
	Plans   []quota.PlanName `json:"plans"`
	Totals  totals           `json:"totals"`
	Nearest []*row           `json:"nearest"`

	Matches  int    `json:"matches"`
	Page     int    `json:"page"`
	PageSize int    `json:"page_size"`
	Rows     []*row `json:"rows"`
}

// list returns the page that f selects. For a page past the end it returns the last,
// since a listing may shrink between two clicks.
func (r *ranking) list(f filter) listing {
	l := listing{AsOf: r.at, Plans: r.plans, Totals: r.totals, Nearest: []*row{}, Page: 1, PageSize: pageSize, Rows: []*row{}}
	for _, candidate := range r.byShare {
		if len(l.Nearest) == min(mostNearest, r.totals.Near) {
			break
		}
		if candidate.State == standing.StateNear {
			l.Nearest = append(l.Nearest, candidate)
		}
	}

	order := r.byUsed
	if f.byShare {
		order = r.byShare
	}
	for _, candidate := range order {
		if !f.selects(candidate) {
			continue
		}
		l.Matches++
		// Rows holds the last page begun so far, until the wanted one is reached.
		if len(l.Rows) == pageSize && l.Page < f.page {
			l.Rows, l.Page = l.Rows[:0], l.Page+1
		}
		if len(l.Rows) < pageSize {
			l.Rows = append(l.Rows, candidate)
		}
	}
	return l
}

package tasks

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestNoSpellingReachesAnothersTaskOrAnUnchargedResult(t *testing.T) {
	t.Parallel()
	handlers := map[string]string{"plain": "", "free": "free /*", "public": "public /*", "meter": "meter /*", "closed": "unlisted refuse"}
	var lines strings.Builder
	for name, line := range handlers {
		fmt.Fprintf(&lines, "handle_path /%s/* {\nscanmeter {\n%s%s\n}\nreverse_proxy BACKEND\n}\n", name, track(), line)
	}
	s := startSite(t, lines.String())
	owner, other := s.customer(t, "owner", "large"), s.customer(t, "other", "large")

	for name := range handlers {
		owner, other := owner.under("/"+name), other.under("/"+name)
		id, _ := owner.submit()
		escaped := "%37" + id[1:]
		for _, path := range []string{"/status/" + id, "/result/" + id, "/result/" + escaped, "/%72esult/" + id, "/result/7099"} {
			other.findsNothing(rig.Request{Path: path})
			other.findsNothing(rig.Request{Method: http.MethodHead, Path: path})
		}
		for _, c := range []customer{owner, other} {
			for _, form := range []string{"/RESULT/%s", "/Status/%s", "/result/%s/", "/result/%s;a", "/result;a/%s", "/result/%s.json", "/result/%s/text", "/result/%s%%20", "/result/0%s"} {
				c.findsNothing(rig.Request{Path: fmt.Sprintf(form, id)})
			}
			for _, method := range []string{http.MethodPost, http.MethodDelete, http.MethodOptions, "get"} {
				c.findsNothing(rig.Request{Method: method, Path: "/result/" + id})
			}
			for _, form := range []string{"//result/%s", "/a/../result/%s", "/result%%2f%s", "/result/%s%%00"} {
				c.refused(c.get(fmt.Sprintf(form, id)), http.StatusBadRequest, "invalid_request")
			}
		}

		calls := s.backend.Calls()
		owner.refused(s.Get("", owner.prefix+"/result/"+id), http.StatusUnauthorized, "unauthorized")
		preflight := s.Do(rig.Request{Method: http.MethodOptions, Path: owner.prefix + "/result/" + id, Header: http.Header{
			"Origin": {"https://app.example.com"}, "Access-Control-Request-Method": {"GET"},
		}})
		rig.Equal(t, "the preflight allows", preflight.Header.Get("Access-Control-Allow-Methods"), "GET")
		rig.Equal(t, "calls without a key", s.backend.Calls(), calls)

		own, _ := other.submit()
		s.backend.setResult(own, pages(2))
		rig.Equal(t, "the answer with another id in the body", string(other.do(rig.Request{Path: "/result/" + own, Body: []byte("id=" + id)}).Body), pages(2).body)
		owner.gets("/result/"+escaped, pages(1))
	}
	owner.has(scans{used: int64(len(handlers))})
	other.has(scans{used: 2 * int64(len(handlers))})
}

func TestALineThatSpellsAPathOutMeansNoTask(t *testing.T) {
	t.Parallel()
	c := start(t, track()+"free GET /status/queue\nupload /result/* {\nrefuse task_id\n}").customer(t, "acme", "large")
	c.gets("/status/queue", reply{body: "no task"})
	c.findsNothing(rig.Request{Path: "/status/queue/7001"})

	// An upload line keeps an id out of the query, for a backend that would prefer it to the path's.
	id, _ := c.submit()
	c.refused(c.get("/result/"+id+"?task_id=7099"), http.StatusUnprocessableEntity, "invalid_upload")
	c.gets("/result/"+id, pages(1))
}

func TestARequestThatFitsTwoPathsNamesOneTaskOrNone(t *testing.T) {
	t.Parallel()
	s := start(t, "track /submit {\nid `json(\"task_id\")`\nstatus /api?status={id} /api/{id}\nresult /api?result={id} /api/get?task={id}\n}")
	c, other := s.customer(t, "acme", "large"), s.customer(t, "other", "large")
	theirs, _ := other.submit()
	long, _ := c.submit()
	s.backend.acceptWith(&reply{status: http.StatusAccepted, body: `{"task_id": "9"}`})
	short, _ := c.submit()

	for _, id := range []string{theirs, long} {
		for _, form := range []string{"/api?status=%s&result=%s", "/api?result=%s&status=%s", "/api/%s?result=%s"} {
			c.findsNothing(rig.Request{Path: fmt.Sprintf(form, short, id)})
		}
	}
	c.gets("/api/get?task="+long, pages(1)) // and not the status of a task named "get"
	c.has(scans{used: 1, held: 1})
}

func TestEachBackendHasItsOwnIDs(t *testing.T) {
	t.Parallel()
	second := strings.NewReplacer("/submit", "/v2/submit", "/status", "/v2/status", "/result", "/v2/result").Replace(track())
	s := startSite(t, fmt.Sprintf(`
		handle_path /a/* {
			scanmeter {
				%[1]s%[2]s
			}
			reverse_proxy BACKEND
		}
		handle_path /b/* {
			scanmeter {
				%[1]s
			}
			reverse_proxy BACKEND
		}`, track(), second))
	s.backend.acceptWith(&reply{status: http.StatusAccepted, body: `{"task_id": "7001"}`})
	prefixes := []string{"/a", "/a/v2", "/b"}
	var customers []customer
	for i, prefix := range prefixes {
		customers = append(customers, s.customer(t, fmt.Sprint("account", i), "large").under(prefix))
		customers[i].submit()
	}
	for _, c := range customers {
		for _, prefix := range prefixes {
			if prefix != c.prefix {
				c.under(prefix).findsNothing(rig.Request{Path: "/result/7001"})
			}
		}
		c.gets("/result/7001", pages(1))
	}

	// A backend that has restarted gives the id to another account's task.
	earlier, later := customers[0], customers[1].under("/a")
	later.submit()
	earlier.findsNothing(rig.Request{Path: "/result/7001"})
	later.gets("/result/7001", pages(1))
	later.has(scans{used: 2})
}

func TestTasksBehindARewriteAndBesideOtherHandlers(t *testing.T) {
	t.Parallel()
	tracking := "scanmeter {\n" + track() + "}\n"
	var lines strings.Builder
	for name, handlers := range map[string]string{
		"rewritten":    "uri replace /fetch/ /result/\n" + tracking,
		"twice":        tracking + tracking,
		"before-free":  tracking + "scanmeter {\nfree /*\n}\n",
		"before-price": tracking + "scanmeter {\nsuccess true\ncost 9\n}\n",
		"behind-free":  "scanmeter {\nfree /*\n}\n" + tracking,
		"behind-meter": "scanmeter\n" + tracking,
		"shadow":       "scanmeter\nscanmeter {\nshadow\n" + track() + "}\n",
	} {
		fmt.Fprintf(&lines, "handle_path /%s/* {\nroute {\n%sreverse_proxy BACKEND\n}\n}\n", name, handlers)
	}
	s := startSite(t, lines.String())
	other := s.customer(t, "other", "large")

	for name, result := range map[string]string{"rewritten": "/fetch/", "twice": "/result/", "before-free": "/result/", "before-price": "/result/", "behind-free": "/result/"} {
		c := s.customer(t, name, "large").under("/" + name)
		id, _ := c.submit()
		other.under(c.prefix).findsNothing(rig.Request{Path: result + id})
		c.gets("/status/"+id, running)
		c.gets(result+id, pages(1))
		c.gets("/result/"+id, pages(1))
		c.has(scans{used: 1})
	}

	// The earlier handler would charge every fetch, and to any account.
	calls, c := s.backend.Calls(), other.under("/behind-meter")
	c.refused(c.post("/submit"), http.StatusServiceUnavailable, "service_unavailable")
	c.refused(c.get("/result/7001"), http.StatusServiceUnavailable, "service_unavailable")
	rig.Equal(t, "the backend's calls", s.backend.Calls(), calls)
	rig.Contains(t, "the log", s.Log(), "track a task")
	c.has(scans{})

	// In shadow mode the later handler leaves the request to the earlier one.
	s.backend.setResult("7099", pages(5))
	other.under("/shadow").gets("/result/7099", pages(5))
	other.has(scans{used: 1})
}

func TestShadowCountsTasksAndRefusesNothing(t *testing.T) {
	t.Parallel()
	s := start(t, track()+"shadow")
	c, other := s.customer(t, "acme", "three"), s.customer(t, "other", "large")
	id, _ := c.submit()
	s.backend.setResult(id, pages(5))
	other.gets("/result/"+id, pages(5))
	c.gets("/RESULT/"+id+"/", pages(5))
	c.gets("/result/7099", pages(1))
	rig.Equal(t, "a fetch without a key", string(s.Get("", "/result/"+id).Body), pages(5).body)
	c.has(scans{held: 1})

	c.gets("/result/"+id, pages(5))
	c.gets("/result/"+id, pages(5))
	second, _ := c.submit()
	elsewhere := reply{status: http.StatusFound, header: http.Header{"Location": {"https://files.example.com/result"}}}
	s.backend.setResult(second, elsewhere)
	c.gets("/result/"+second, elsewhere)
	s.backend.acceptWith(&reply{body: "no id"})
	rig.Equal(t, "a submission with no id", string(c.post("/submit").Body), "no id")

	c.has(scans{used: 5})
	other.has(scans{})
	rig.Equal(t, "the 404s that were let pass", s.Metric("scanmeter_shadow_refusals_total", `"not_found"`), 3)
}

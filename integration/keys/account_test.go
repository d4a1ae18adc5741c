package keys

import (
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestWhatAClientMeets(t *testing.T) {
	share(t, map[string]func(*testing.T, service){
		"cycle": answersFollowTheCycle, "credits": quotaShowsCredits, "in flight": deletionEndsRequestsInFlight,
		"outside": deletedOutsideIdentityIsRefused, "again": newAccountShowsNothingOfTheOld,
		"stalled": stalledRequestsDoNotReachTheNextAccount,
	})
}

func answersFollowTheCycle(t *testing.T, s service) {
	// The period ends in two weeks, or a little more, and never on the first of a month.
	end := time.Now().UTC().Truncate(24*time.Hour).AddDate(0, 0, 14)
	for end.Day() == 1 || end.Day() > 28 {
		end = end.AddDate(0, 0, 1)
	}
	ends := end.Format(time.RFC3339)
	owner := s.open("alerting", "--cycle-day", strconv.Itoa(end.Day()))
	key := s.key("--scans", "1")
	alerts := make(chan []byte, 1)
	receiver := rig.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		select {
		case alerts <- body:
		default:
		}
	}))
	want(t, s.Do(rig.Request{Method: http.MethodPut, Key: owner, Path: "/v1/notifications", Body: []byte(`{"url": "http://` + receiver + `"}`)}), 200, "")

	wantHeader(t, s.Post(key, "/extract"), "X-IDParse-Period-Ends", ends)
	s.Post(owner, "/extract?pages=9")
	for _, exhausted := range []string{key, owner} {
		most := time.Until(end)
		refused := s.Post(exhausted, "/extract")
		want(t, refused, 429, "quota_exhausted", "resets at "+ends)
		wantHeader(t, refused, "X-RateLimit-Reset", strconv.FormatInt(end.Unix(), 10))
		wait, err := time.ParseDuration(refused.Header.Get("Retry-After") + "s")
		if err != nil || wait < time.Until(end)-time.Second || wait > most+2*time.Second {
			t.Errorf("Retry-After is %v (%v), and the period ends in %v", wait, err, most)
		}
		want(t, s.Get(exhausted, "/v1/quota"), 200, "", `"period_ends":"`+ends)
		want(t, s.Get(exhausted, "/v1/usage"), 200, "", `"resets_on":"`+end.Format(time.DateOnly))
	}
	rig.Eventually(t, soon, "the alert has come", func() bool { return len(alerts) > 0 })
	rig.Equal(t, "the alert's period", gjson.GetBytes(<-alerts, "data.period_end").String(), ends)
}

func quotaShowsCredits(t *testing.T, s service) {
	owner, key := s.open("prepaid"), s.key("--scans", "3")
	want(t, s.Post(owner, "/extract"), 429, "quota_exhausted", "no credits left")
	s.run("grant", s.account, "5", "--reason", "a pack", "--expires", "never")
	wantScans(t, s.Post(key, "/extract"), "3", "1", "2")
	want(t, s.Get(owner, "/v1/quota"), 200, "", `"remaining":4,"credits":4`)
	want(t, s.Get(key, "/v1/quota"), 200, "", `"remaining":2,"credits":2`)
}

func deletionEndsRequestsInFlight(t *testing.T, s service) {
	key := s.open("narrow")
	running := s.later(rig.Request{Key: key, Path: "/extract?hold=deleted"})
	s.awaitHeld(key, 1)
	queued := s.later(rig.Request{Key: key})
	s.awaitHeld(key, 2)
	uploading, outlasting := s.upload(rig.Request{Key: key}), s.upload(rig.Request{Key: key})
	s.run("account", "delete", s.account, "--yes")
	want(t, queued(), 401, "unauthorized", "has been deleted")
	want(t, uploading(), 401, "unauthorized")
	want(t, s.Post(key, "/extract"), 401, "unauthorized")

	next := s.open("narrow")
	want(t, outlasting(), 401, "unauthorized")
	s.backend.Release("deleted")
	want(t, running(), 401, "unauthorized", "has been deleted. Nothing was charged")
	want(t, s.Post(next, "/extract"), 200, "") // so the account's one place is free
	rig.Equal(t, "used", s.Used(next), 1)
}

func deletedOutsideIdentityIsRefused(t *testing.T, s service) {
	key := s.account + "-secret"
	want(t, s.Post(key, "/outside/extract"), 200, "")
	s.run("account", "delete", s.account, "--yes")
	want(t, s.Post(key, "/outside/extract"), 401, "unauthorized", "has been deleted")
	want(t, s.Get(key, "/outside/v1/quota"), 401, "unauthorized", "has been deleted")
	want(t, s.Post(key, "/shadow/extract"), 200, "")
	wantHeader(t, s.Post(key, "/shadow/extract"), "X-Scanmeter-Shadow", "unauthorized")
	s.open("ten")
	wantScans(t, s.Post(key, "/outside/extract"), "10", "2", "8")
}

func newAccountShowsNothingOfTheOld(t *testing.T, s service) {
	old := s.open("narrow")
	first := s.Do(rig.Request{Key: old, Path: "/echo", Body: []byte("page"), Header: http.Header{"Idempotency-Key": {"order"}, "X-Request-Id": {"mine"}}})
	task := s.Post(old, "/submit").JSON("task_id").String()
	want(t, s.Get(old, "/result/"+task), 200, "")
	job := s.repeatable(old, "/edits?hold=again", "job").Header.Get("Location")
	rig.Eventually(t, soon, "the job runs", func() bool { return s.Get(old, job).JSON("status").String() == "processing" })
	s.run("account", "delete", s.account, "--yes")
	s.backend.Release("again")

	key := s.open("narrow")
	for _, path := range []string{"/v1/receipts/" + first.Header.Get("X-Request-ID"), "/v1/receipts/mine", "/v1/receipts" + job[len("/edits"):], job, "/result/" + task} {
		want(t, s.Get(key, path), 404, "not_found")
	}
	rig.Equal(t, "jobs", s.Get(key, "/edits").JSON("jobs.#").Raw, "0")
	second := s.repeatable(key, "/echo", "order")
	want(t, second, 200, "")
	rig.Equal(t, "the backend sees a new key", second.JSON("key").String() != first.JSON("key").String(), true)
	want(t, s.Get(key, "/v1/receipts/"+second.Header.Get("X-Request-ID")), 200, "")
	rig.Equal(t, "a new job", s.repeatable(key, "/edits", "job").Header.Get("Location") != job, true)
}

// A client decides how long its upload takes, so a request can outlast both a deletion and the id's next creation.
func stalledRequestsDoNotReachTheNextAccount(t *testing.T, s service) {
	old, outside := s.open("ten"), s.account+"-secret"
	want(t, s.repeatable(old, "/edits", "order"), 202, "")
	repeat := s.upload(rig.Request{Key: old, Path: "/edits", Header: http.Header{"Idempotency-Key": {"order"}}})
	upload := s.upload(rig.Request{Key: outside, Path: "/outside/extract"})
	s.run("account", "delete", s.account, "--yes")
	want(t, s.repeatable(s.open("ten"), "/edits", "order"), 202, "")
	want(t, repeat(), 401, "unauthorized", "has been deleted")
	want(t, upload(), 401, "unauthorized", "has been deleted")
}

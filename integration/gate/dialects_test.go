package gate

import (
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestParsuraiDialect(t *testing.T) {
	t.Parallel()
	const pricing = "https://acme.example/pricing?from=api&plan=pro"
	s := start(t, rig.Config{App: "plan narrow {\nconcurrency 1\n}", Handler: routes + "dialect parsurai\nupgrade_url " + pricing})
	shape := func(answer reply, upgradeURL string) reply {
		t.Helper()
		want := map[bool]string{false: `[["error"],["code","message"]]`, true: `[["error"],["code","message","upgrade_url"]]`}[upgradeURL != ""]
		rig.Equal(t, "members", answer.JSON("[@keys,error.@keys]").Raw, want)
		rig.Equal(t, "upgrade_url", answer.JSON("error.upgrade_url").String(), upgradeURL)
		return answer
	}

	c := s.customer(t, "one")
	shape(c.withKey("").post("/extract").refused(401, "unauthorized"), "").has("WWW-Authenticate", "Bearer")
	shape(c.post("/extract/tables").refused(402, "feature_not_in_plan"), pricing)
	shape(c.post("/hang-up").refused(502, "upstream_error"), "")
	c.withKey("").with("X-API-Key", c.key).post("/echo").backendSaw(accountHeader, c.id, "X-API-Key", "")
	shape(c.post("/extract").refused(429, "quota_exceeded"), pricing).within(retryAfter, 1, 31*24*3600)
	c.get("/v1/usage").is(200).says(`{"calls_this_month":1,"quota":1,"plan_name":"one",`)

	c = s.customer(t, "rate2")
	c.post("/extract").is(200)
	c.post("/extract").is(200)
	shape(c.post("/extract").refused(429, "rate_limit_exceeded"), "").within(retryAfter, 1, 3600)

	c = s.customer(t, "narrow")
	running := c.later(rig.Request{Path: "/extract?hold=place"})
	s.awaitRunning(t, 1)
	shape(c.post("/extract").refused(503, "queue_full"), "").within(retryAfter, 1, 60)
	s.backend.Release("place")
	running().is(200)
	s.Run("maintenance", "on")
	shape(c.post("/extract").refused(503, "maintenance"), "").lacks(retryAfter)
}

func TestClientLoopFinishesWithExactlyItsQuota(t *testing.T) {
	t.Parallel()
	s := start(t, rig.Config{
		App:  "plan paced {\nrate 8 2s\nscans 10\n}",
		Site: below(map[string]string{"idparse": "scanmeter", "parsurai": "scanmeter {\ndialect parsurai\n}"}),
	})
	dialects := []struct {
		name, backOff, stop string
		caller
	}{
		{"idparse", "rate_limited", "quota_exhausted", s.customer(t, "paced")},
		{"parsurai", "rate_limit_exceeded", "quota_exceeded", s.customer(t, "paced")},
	}
	rig.Parallel(2, 2, func(i int) {
		d := dialects[i]
		var successes, waits int
		for sent, waited := 0, false; sent < 100; sent++ {
			answer := d.post(fmt.Sprintf("/%s/extract%s", d.name, map[bool]string{true: "?fail"}[sent%5 == 4]))
			if answer.Code() == d.stop {
				break
			}
			if answer.Code() == d.backOff && !waited {
				seconds, _ := strconv.Atoi(answer.Header.Get(retryAfter))
				time.Sleep(time.Duration(seconds) * time.Second)
				waits++
				waited = true
				continue
			}
			waited = false
			if answer.is(http.StatusOK).JSON("success").Bool() { // so a retry on time must pass
				successes++
			}
		}
		t.Logf("%s backed off %d times", d.name, waits)
		rig.Equal(t, d.name+" successes", successes, 10)
	})
	for _, d := range dialects {
		d.owes(10)
	}
}

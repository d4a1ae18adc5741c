package jobs_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestACallbackIsSignedAndHiddenFromTheBackend(t *testing.T) {
	t.Parallel()
	u, hooks := shared().customer(t, "open"), newReceiver(t)
	file := pngOf(t, 2, 2, 0)
	for i, c := range []struct {
		path, query, status string
		sent                rig.Request
		rest                string
	}{
		{"/json", "", "succeeded", jsonBody(`{"a": 1.0, "callback_url": "` + hooks.URL + `/json", "b":"\u00e9"}`), `{"a": 1.0, "b":"\u00e9"}`},
		{"/parts", "", "succeeded", form(t, file, "callback_url", hooks.URL+"/parts", "a", "1"), string(form(t, file, "a", "1").Body)},
		{"/form", "?fail", "failed", rig.Request{Header: typed("application/x-www-form-urlencoded"), Body: []byte("a=+1&callback_url=" + url.QueryEscape(hooks.URL+"/form"))}, "a=+1"},
	} {
		c.sent.Path = "/edits" + c.query
		c.sent.Header.Set("Content-Digest", "sha-256=:of the body as sent:")
		j := accepted(t, u.do(c.sent))
		got := hooks.await(t, 1, to(c.path))[0]
		rig.Equal(t, c.path+": the signature holds", got.signedBy(t, u.secret()), true)
		rig.Equal(t, c.path+": type", got.field("type"), "job."+c.status)
		const members = "[id,status,scans,result_url,error]"
		rig.Equal(t, c.path+": status", got.field(members), u.get(j.location).JSON(members).Raw)
		rig.Equal(t, c.path+": the backend's body", string(u.calls()[i].body), c.rest)
		rig.Equal(t, c.path+": a digest that no longer holds", u.calls()[i].header.Get("Content-Digest"), "")
	}
	rig.Equal(t, "webhooks", len(hooks.matching(func(hook) bool { return true })), 3)
}

func TestACallbackIsRetriedButNeverRedirected(t *testing.T) {
	t.Parallel()
	u, hooks := shared().customer(t, "single"), newReceiver(t)
	accepted(t, u.withCallback("/edits", hooks.URL+"/gone?gone"))
	hooks.await(t, 1, to("/gone"))
	accepted(t, u.withCallback("/edits", hooks.URL+"/moved?redirect"))
	u.submit(u.held("/edits", 0))
	u.cancel(accepted(t, u.withCallback("/edits", hooks.URL+"/flaky?flaky")))
	u.release(0)

	for _, path := range []string{"/moved", "/flaky"} {
		got := hooks.await(t, 2, to(path))
		rig.Equal(t, path+": the retry", got[1].id()+string(got[1].body), got[0].id()+string(got[0].body))
		rig.Equal(t, path+": its signature holds", got[1].signedBy(t, u.secret()), true)
	}
	rig.Equal(t, "type", hooks.matching(to("/flaky"))[0].field("type"), "job.cancelled")
	rig.Equal(t, "redirects followed", len(hooks.matching(to("/elsewhere"))), 0)
	rig.Equal(t, "attempts after a 410", len(hooks.matching(to("/gone"))), 1)
}

func TestACallbackThatCannotBeUsedIsRefused(t *testing.T) {
	t.Parallel()
	u, hooks := shared().customer(t, "open"), newReceiver(t)
	expect(t, u.withCallback("/edits", "/relative"), 422, "invalid_upload", "callback_url", "http://")
	expect(t, u.withCallback("/edits", hooks.URL+"/?key="+u.key), 422, "invalid_upload", "API key")
	expect(t, u.post("/edits?callback_url="+hooks.URL), 422, "invalid_upload", "not in the query")
	expect(t, u.withCallback("/edits", hooks.URL+`","a":NaN,"b":"`), 422, "invalid_upload", "not valid JSON")
	rig.Equal(t, "used and held", u.quota("used")+u.quota("in_flight"), 0)
}

func TestLoopbackIsRefusedUntilTheOperatorAllowsIt(t *testing.T) {
	t.Parallel()
	c, hooks := startCluster(t, 1, func(c *rig.Config) { c.App = plans }), newReceiver(t)
	node, u := c.nodes[0], c.customer(t, "open")
	expect(t, u.withCallback("/edits", hooks.URL), 422, "invalid_upload", "loopback")
	expect(t, u.configure(`{"url":"`+hooks.URL+`"}`), 400, "invalid_request", "loopback")

	accepted(t, u.withCallback("/edits", strings.Replace(hooks.URL, "127.0.0.1", "localhost", 1)+"/named?token=receivers-own"))
	rig.Eventually(t, patience, "the address is refused when it is dialled", func() bool { return strings.Contains(node.Log(), "leads to a loopback") })
	rig.Equal(t, "webhooks", len(hooks.matching(to("/named"))), 0)
	rig.Equal(t, "the URL is in the log", strings.Contains(node.Log(), "receivers-own"), false)

	config := node.Config
	config.App += "\nwebhook_allow 127.0.0.1/32"
	rig.Must(t, node.Reload(config))
	hooks.await(t, 1, to("/named"))
}

func TestACallbackIsRetriedAcrossARestartUnderOneID(t *testing.T) {
	t.Parallel()
	c, hooks := startCluster(t, 1, nil), newReceiver(t)
	u := c.customer(t, "open")
	accepted(t, u.withCallback("/edits", hooks.URL+"/hook?redirect"))
	hooks.await(t, 1, to("/hook"))
	c.nodes[0].Kill()
	before := len(hooks.matching(to("/hook")))
	c.nodes[0].Start()
	got := hooks.await(t, before+1, to("/hook"))
	rig.Equal(t, "the retry", got[before].id()+string(got[before].body), got[0].id()+string(got[0].body))
	rig.Equal(t, "its signature holds", got[before].signedBy(t, u.secret()), true)
}

func (u customer) configure(change string) *rig.Response {
	u.t.Helper()
	return u.do(rig.Request{Method: http.MethodPut, Path: "/v1/notifications", Body: []byte(change)})
}

func TestNotificationSettingsChangeOnlyWhatIsNamed(t *testing.T) {
	t.Parallel()
	u, other, hooks := shared().customer(t, "alerted"), shared().customer(t, "alerted"), newReceiver(t)
	secrets := make([]string, 6)
	rig.Parallel(len(secrets), len(secrets), func(i int) { secrets[i] = u.secret() })
	for _, secret := range secrets {
		rig.Equal(t, "the secret, first asked for on all nodes at once", secret, secrets[0])
	}
	rig.Equal(t, "another account has the same secret", other.secret() == secrets[0], false)

	settings := func() string { return u.get("/v1/notifications").JSON("data.[url,thresholds,plan_thresholds]").Raw }
	rig.Equal(t, "at first", settings(), `[null,[],["8","100%"]]`)
	expect(t, u.configure(`{"url":"`+hooks.URL+`","thresholds":["50%",3,"3"]}`), 200, "")
	set := `["` + hooks.URL + `",["50%","3"],["8","100%"]]`
	expect(t, u.configure(u.get("/v1/notifications").JSON("data").Raw), 200, "")
	for change, mention := range map[string]string{
		``: "JSON object", `[]`: "JSON object", `{} {}`: "JSON object", `{"urls":1}`: "nothing else", `{"url":1}`: "a string",
		`{"url":"` + hooks.URL + "/m\xfcller" + `"}`: "UTF-8",
		`{"url":"ftp://localhost/"}`:                 "http://", `{"thresholds":["half"]}`: "half", `{"thresholds":[0]}`: "positive",
		`{"thresholds":[1,2,3,4,5,6,7,8,9,10,11]}`: "limit is 10", `{"url":"` + hooks.URL + "/" + u.key + `"}`: "API key",
	} {
		expect(t, u.configure(change), 400, "invalid_request", mention)
	}
	expect(t, u.configure(`{"url":"`+strings.Repeat("a", 9000)+`"}`), 413, "payload_too_large")
	rig.Equal(t, "after refusals", settings()+u.secret(), set+secrets[0])

	rotated := u.configure(`{"rotate_secret":true}`).JSON("data.secret").String()
	rig.Equal(t, "after rotating", settings()+u.secret(), set+rotated)
	accepted(t, u.withCallback("/edits", hooks.URL+"/job"))
	got := hooks.await(t, 1, to("/job"))[0]
	rig.Equal(t, "signed by the new secret and by the old", [2]bool{got.signedBy(t, rotated), got.signedBy(t, secrets[0])}, [2]bool{true, true})

	expect(t, u.configure(`{"url":null,"thresholds":[]}`), 200, "")
	rig.Equal(t, "after clearing", settings(), `[null,[],["8","100%"]]`)
}

func TestEachAlertFiresOnceOverAllNodes(t *testing.T) {
	t.Parallel()
	c := shared()
	u, hooks := c.customer(t, "alerted"), newReceiver(t)
	expect(t, u.configure(`{"url":"`+hooks.URL+`/alerts?flaky","thresholds":["50%",8]}`), 200, "")
	u.await(u.submit("/edits"), "succeeded")
	rig.Parallel(15, 15, func(int) { u.post("/extract") })
	rig.Equal(t, "used", u.quota("used"), 10)

	rig.Slowly(t, patience, "the alerts are published", func() bool { return len(c.events(t, u.account, "scanmeter.alert")) >= 3 })
	events := c.events(t, u.account, "scanmeter.alert")
	ofAccount := func(h hook) bool { return h.field("subject") == u.account }
	for secret, r := range map[string]*receiver{operatorSecret: operator(), u.secret(): hooks} {
		got, attempts := r.await(t, 6, ofAccount), map[string]int{}
		for _, h := range got {
			rig.Equal(t, "the signature holds", h.signedBy(t, secret), true)
			attempts[h.id()+string(h.body)]++
		}
		var fired []string
		for _, event := range events {
			fired = append(fired, event.Get("data.[threshold,used]").Raw)
			rig.Equal(t, "attempts at an event", attempts["alert_"+event.Get("id").String()+event.Raw], 2)
		}
		rig.Equal(t, "events", strings.Join(fired, ""), `["50%",5]["8",8]["100%",10]`)
		rig.Equal(t, "webhooks", len(got), 6)
	}
}

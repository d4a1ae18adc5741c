package limits

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// numbers is a list of count whole numbers, joined by a separator.
func numbers(first, count int, separator string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strconv.Itoa(first + i)
	}
	return strings.Join(items, separator)
}

func TestWhatAClientSendsAtEachEdgeAndPastIt(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, rig.Config{
		App:     "plan open\nwebhook_allow 127.0.0.1/32",
		Handler: "jobs /edits\nupload /checked {\ntypes png\n}",
		Backend: newBackend(t).Address,
	})
	key := n.Account("anna", "open")
	receiver := "http://" + rig.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) + "/"
	const invalid, badUpload, tooLarge = "invalid_request", "invalid_upload", "payload_too_large"
	settings := func(c caller, format string, value string) reply {
		return c.send("PUT /v1/notifications", fmt.Sprintf(format, value), jsonType)
	}

	for _, limit := range []struct {
		name            string
		edge, far       int
		passes, refused int
		code            string
		send            func(c caller, size int) reply
	}{
		{"Idempotency-Key", 255, 15_000, 202, 400, invalid, func(c caller, size int) reply {
			return c.post("/edits", "Idempotency-Key: "+long("", size))
		}},
		{"callback URL", 2048, mebibyte, 202, 422, badUpload, func(c caller, size int) reply {
			return c.send("POST /edits", `{"callback_url":"`+long(receiver, size)+`"}`, jsonType)
		}},
		{"alert URL", 2048, 8000, 200, 400, invalid, func(c caller, size int) reply {
			return settings(c, `{"url":%q}`, long(receiver, size))
		}},
		{"settings", 8192, mebibyte, 200, 413, tooLarge, func(c caller, size int) reply {
			return settings(c, "{%s}", strings.Repeat(" ", size-2))
		}},
		{"thresholds", 10, 1000, 200, 400, invalid, func(c caller, count int) reply {
			return settings(c, `{"thresholds":[%s]}`, numbers(1000, count, ","))
		}},
		{"threshold in scans", 1e12, 1e18, 200, 400, invalid, func(c caller, scans int) reply {
			return settings(c, `{"thresholds":[%s]}`, strconv.Itoa(scans))
		}},
		{"threshold in percent", 10_000, 1e18, 200, 400, invalid, func(c caller, percent int) reply {
			return settings(c, `{"thresholds":["%s%%"]}`, strconv.Itoa(percent))
		}},
		{"boundary", 256, 15_000, 200, 422, badUpload, func(c caller, size int) reply {
			return c.send("POST /checked", parts(long("", size), partHeader, 1), multipartType+long("", size))
		}},
		{"a part's headers", 8192, mebibyte, 200, 422, badUpload, func(c caller, size int) reply {
			return c.send("POST /checked", parts("b", long(partHeader+"\r\nX: ", size), 1), multipartType+"b")
		}},
		{"a form field's name", 1024, mebibyte, 200, 422, badUpload, func(c caller, size int) reply {
			return c.send("POST /checked", "a=1&"+long("", size)+"=1", formType)
		}},
		{"JSON in a form field", mebibyte, 16 * mebibyte, 200, 413, tooLarge, func(c caller, size int) reply {
			return c.send("POST /checked", "a=[1"+strings.Repeat("+", size-3)+"]", formType)
		}},
	} {
		t.Run(limit.name, func(t *testing.T) {
			c := caller{t, n, key}
			limit.send(c, limit.edge).is(limit.passes, "")
			for _, past := range []int{limit.edge + 1, limit.far} {
				limit.send(c, past).is(limit.refused, limit.code, strconv.Itoa(limit.edge))
			}
		})
	}
}

func TestACustomerWhoKeepsMovingItsThresholdsGetsAHundredAlerts(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	alerts := map[string]bool{}
	receiver := rig.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		mu.Lock()
		defer mu.Unlock()
		alerts[r.Header.Get("Webhook-Id")] = true
	}))
	c := customer(t, rig.Start(t, rig.Config{
		App:     "plan open\nwebhook_allow 127.0.0.1/32",
		Handler: "cost 1000\nendpoint notifications /v1/notifications",
		Backend: newBackend(t).Address,
	}), "anna", "open")
	for round := range 30 {
		c.send("PUT /v1/notifications", fmt.Sprintf(`{"url":"http://%s","thresholds":[%s]}`, receiver, numbers(1+10*round, 10, ",")), jsonType).is(200, "")
		c.post("/extract").is(200, "")
	}
	c.awaitMetric("scanmeter_webhooks_pending", 0)
	mu.Lock()
	defer mu.Unlock()
	rig.Equal(t, "alerts", len(alerts), 100)
}

func TestWhatAnOperatorSetsAtEachEdgeAndPastIt(t *testing.T) {
	t.Parallel()
	plan := func(lines string) string { return "plan p {\n" + lines + "\n}" }
	n := rig.Start(t, rig.Config{
		App: "retention 1h 1MiB\njob_space 1MiB\nplan " + long("", 64) + "\n" + plan(`rate 1000000000 24h
			poll_rate 1000000000
			scans 1000000000000
			overage 1000000000000
			concurrency 10000
			queue 10000
			alert `+numbers(1, 10, " ")),
		Handler: fmt.Sprintf("reserve 1000000\njobs %s %s", long("/", 256), long("", 256)),
		Backend: newBackend(t).Address,
	})
	c := customer(t, n, "anna", "p")
	n.Run("key", "create", "anna", "--name", long("", 100))
	n.Run("grant", "anna", "1000000000000", "--reason", long("", 500))
	c.keepsServing(0)
	rig.Equal(t, "the effective limit", n.Get(c.key, "/v1/quota").JSON("data.effective_limit").Int(), 3e12)

	refuses := func(cause string, err error) {
		t.Helper()
		rig.Contains(t, "the error", fmt.Sprint(err), cause)
	}
	for cause, args := range map[string][]string{
		"the limit is 100":   {"key", "create", "anna", "--name", long("", 101)},
		"the limit is 256":   {"account", "create", long("", 257), "--plan", "p"},
		"1 to 1000000000000": {"grant", "anna", "1000000000001", "--reason", "r"},
	} {
		_, err := n.Try(args...)
		refuses(cause, err)
	}
	for _, past := range []struct{ app, handler, cause string }{
		{"plan " + long("", 65), "", "1 to 64 bytes"},
		{plan("rate 1000000001"), "", "above 1000000000"},
		{plan("concurrency 10001"), "", "above 10000"},
		{plan("concurrency 1\nqueue 10001"), "", "above 10000"},
		{plan("alert " + numbers(1, 11, " ")), "", "the limit is 10"},
		{"plan p\njob_space 1048575", "", "at least 1MiB"},
		{"plan p", "jobs " + long("/", 257), "the limit is 256"},
		{"plan p", "jobs /edits " + long("", 257), "the limit is 256"},
	} {
		n.Write(rig.Config{App: past.app, Handler: past.handler, Backend: n.Config.Backend})
		_, err := n.Caddy("validate", "--config", n.Caddyfile())
		refuses(past.cause, err)
	}
}

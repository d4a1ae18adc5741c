package jobs_test

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// receiver takes webhooks on loopback. The query says how it answers:
//
//	(none)    200
//	flaky     500 to the first attempt of each message, then 200
//	gone      410
//	redirect  307 to /elsewhere
type receiver struct {
	URL   string
	mu    sync.Mutex
	hooks []hook
}

type hook struct {
	path   string
	header http.Header
	body   []byte
}

func (h hook) id() string { return h.header.Get("Webhook-Id") }

func (h hook) field(path string) string { return gjson.GetBytes(h.body, path).String() }

func (h hook) signedBy(t *testing.T, secret string) bool {
	t.Helper()
	verifier, err := standardwebhooks.NewWebhook(secret)
	rig.Must(t, err)
	return verifier.Verify(h.body, h.header) == nil
}

func newReceiver(t rig.T) *receiver {
	r := new(receiver)
	r.URL = "http://" + rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body) // a body that is cut off fails its signature
		got := hook{req.URL.Path, req.Header, body}
		r.mu.Lock()
		defer r.mu.Unlock()
		first := !slices.ContainsFunc(r.hooks, func(h hook) bool { return h.id() == got.id() })
		r.hooks = append(r.hooks, got)
		switch query := req.URL.Query(); {
		case query.Has("flaky") && first:
			w.WriteHeader(http.StatusInternalServerError)
		case query.Has("gone"):
			w.WriteHeader(http.StatusGone)
		case query.Has("redirect"):
			http.Redirect(w, req, "/elsewhere", http.StatusTemporaryRedirect)
		}
	}))
	return r
}

func (r *receiver) matching(keep func(hook) bool) []hook {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.hooks), func(h hook) bool { return !keep(h) })
}

func (r *receiver) await(t *testing.T, count int, keep func(hook) bool) []hook {
	t.Helper()
	rig.Eventually(t, patience, "the webhooks have arrived", func() bool { return len(r.matching(keep)) >= count })
	return r.matching(keep)
}

func to(path string) func(hook) bool { return func(h hook) bool { return h.path == path } }

func (u customer) secret() string {
	u.t.Helper()
	return u.get("/v1/notifications").JSON("data.secret").String()
}

func (u customer) withCallback(path, url string) *rig.Response {
	u.t.Helper()
	return u.do(rig.Request{Path: path, Header: typed("application/json"), Body: []byte(`{"callback_url":"` + url + `"}`)})
}

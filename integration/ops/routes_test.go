package ops

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func postAdmin(t *testing.T, n *rig.Node, route string, body io.Reader) *rig.Response {
	t.Helper()
	answer, err := n.AdminSend(rig.Request{Path: "/scanmeter/" + route, Stream: body})
	rig.Must(t, err)
	return answer
}

func TestRoutesAnswerPlainHTTPClients(t *testing.T) {
	n := start(t)
	for _, c := range []struct {
		route, body string
		status      int
		holds       string
	}{
		{"status", "", 200, `"ready":true`},
		{"account/create", `{"account": "acme", "plan": "starter"}`, 200, `"effective_limit":15`},
		{"account/create", `{"account": "acme", "plan": "starter"}`, 409, "exists already"},
		{"key/create", `{"account": "acme"}`, 200, `"key":"smk_`},
		{"account/show", `{"account": "acne"}`, 404, "no account"},
		{"account/set", `{"account": "acme", "suspend": true}`, 400, "unknown field"},
		{"account/set", `{"account": "` + strings.Repeat("x", 1<<20) + `"}`, 400, "too large"},
		{"maintenance", `{}`, 400, "true or false"},
		{"statement", `{}`, 400, "month is required"},
		{"import/dry-run", "account,plan\nnew,open\n", 200, `{"row":{"account":"new"`},
		{"audit", "", 200, `{"result":{"ok":true`},
		{"absent", "", 404, "no such route"},
	} {
		answer := postAdmin(t, n, c.route, strings.NewReader(c.body))
		rig.Equal(t, c.route, answer.Status, c.status)
		rig.Contains(t, c.route, string(answer.Body), c.holds)
	}
	answer, err := n.AdminGet("/scanmeter/backup")
	rig.Must(t, err)
	rig.Equal(t, "GET", answer.Status, http.StatusMethodNotAllowed)
}

func TestAnUploadOutlastsTheAdminServersTimeoutAndAReload(t *testing.T) {
	n := start(t)
	body, upload := io.Pipe()
	go func() {
		defer upload.Close() // also if the wait fails, or the request would never end
		_, _ = io.WriteString(upload, "account,plan,used\n")
		rig.Eventually(t, time.Minute, "the import has begun", func() bool { return strings.Contains(n.Log(), "/scanmeter/import") })
		err := n.Reload(n.Config)
		time.Sleep(11 * time.Second) // Caddy allows ten, both to read a request and to stop the old admin server
		_, _ = io.WriteString(upload, "acme,starter,4\n")
		upload.CloseWithError(err)
	}()
	rig.Contains(t, "the answer", string(postAdmin(t, n, "import", body).Body), `"new_accounts":1`)
	rig.Equal(t, "used", rig.RunJSON[account](n, "account", "show", "acme").Used, 4)
}

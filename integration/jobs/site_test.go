package jobs_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// passwordHash is bcrypt, at its least cost, of password.
const password, passwordHash = "open-sesame-7", "$2a$04$2.adlk3TLmH/DzoJV9MCFuc22tovpqdMayqMd8KjemIWJCg9Xr3mG"

func TestAJobGoesThroughTheSitesOwnHandlersAndStoresNoCredential(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 2, func(c *rig.Config) {
		c.Site = fmt.Sprintf(`
			handle_path /api/* {
				route {
					@query query k=*
					request_header @query Authorization "Bearer {query.k}"
					@custom header X-Pass *
					request_header @custom Authorization "Bearer {header.X-Pass}"
					request_header +X-Before once
					scanmeter {
						jobs /edits
						key_header X-Licence
					}
					scanmeter
					rewrite /edits /v2
					reverse_proxy %[1]s {
						header_up X-Backend-Token {env.BACKEND_TOKEN}
						header_down X-Proxy seen
					}
				}
			}
			handle {
				route {
					basic_auth {
						ada %[2]s
					}
					scanmeter {
						account {http.auth.user.id} open
						jobs /edits staff
					}
					reverse_proxy %[1]s
				}
			}`, c.Backend, passwordHash)
		c.Env = []string{"BACKEND_TOKEN=the-operators-own"}
	})
	u := c.customer(t, "open")
	anonymous := u
	anonymous.key = ""
	ways := []struct {
		query  string
		header http.Header
	}{
		{"", http.Header{"Authorization": {"Bearer " + u.key}, "Referer": {"https://app.example/?key=" + u.key}}},
		{"", http.Header{"X-Licence": {u.key}, "Authorization": {"Basic unrelated-credential"}}},
		{"", http.Header{"X-Pass": {u.key}}},
		{"&k=" + u.key + "&access_token=unrelated-credential", http.Header{}},
	}
	var jobs []job
	for i, way := range ways {
		way.header.Set("Cookie", "session=unrelated-credential")
		way.header.Set("X-Auth-Token", "unrelated-credential")
		way.header.Set("X-Language", "de")
		way.header.Set("X-File", "M\xfcller.pdf")
		jobs = append(jobs, accepted(t, anonymous.do(rig.Request{Path: u.held("/api/edits", 0) + way.query, Header: way.header, Body: []byte("a passport's page")})))
		rig.Equal(t, "Location", jobs[i].location, "/api/edits/"+jobs[i].id)
		got := u.awaitCalls(i + 1)[i]
		rig.Equal(t, "URI", got.uri, u.held("/v2", 0))
		h := got.header
		rig.Equal(t, "headers", fmt.Sprint(h["X-Before"], h["X-Language"], h["X-Backend-Token"], h["X-Forwarded-For"]), "[once] [de] [the-operators-own] [127.0.0.1]")
		rig.Equal(t, "a header in Latin-1", h.Get("X-File"), "M\xfcller.pdf")
	}

	basic := base64.StdEncoding.EncodeToString([]byte("ada:" + password))
	staff := anonymous
	staff.account = "ada"
	expect(t, staff.post("/edits"), http.StatusUnauthorized, "")
	theirs := accepted(t, staff.do(rig.Request{Path: u.held("/edits", 0), Header: http.Header{"Authorization": {"Basic " + basic}}}))
	rig.Equal(t, "the job behind basic_auth", staff.awaitCalls(1)[0].id, theirs.id)

	bucket, err := c.js.ObjectStore(context.Background(), "scanmeter_jobs")
	rig.Must(t, err)
	upload, err := bucket.GetString(context.Background(), jobs[0].id+"_upload")
	rig.Must(t, err)
	rig.Contains(t, "the upload, as NATS's own client reads it", upload, `"version":1`, "\na passport's page")
	u.release(0)
	for _, j := range jobs {
		result := u.get(u.await(j, "succeeded").JSON("result_url").String())
		rig.Equal(t, "the result's header", result.Header.Get("X-Proxy"), "seen")
	}
	rig.Equal(t, "used, past two handlers", u.get("/api/v1/quota").JSON("data.used").Int(), int64(len(jobs)))

	var stored strings.Builder
	rig.Must(t, filepath.WalkDir(c.nats.Servers[0].Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			content, _ := os.ReadFile(path) // NATS may have just removed it
			stored.Write(content)
		}
		return nil
	}))
	rig.Contains(t, "NATS's folder", stored.String(), `{"success": true`)
	everything := stored.String() + upload + c.nodes[0].Log() + c.nodes[1].Log()
	for _, call := range append(u.calls(), staff.calls()...) {
		everything += strings.Replace(fmt.Sprint(call.uri, call.header), "the-operators-own", "", 1)
	}
	for _, secret := range []string{u.key, basic, "unrelated-credential", "backend-crumb", "the-operators-own"} {
		rig.Equal(t, "stored, logged or passed on: "+secret, strings.Contains(everything, secret), false)
	}
}

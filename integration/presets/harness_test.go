package presets

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// documentText takes the place of TEXT in every answer. It imitates the members
// that the presets read, because a customer chooses what a document says.
const documentText = `"}],"success":false,"status":"failure","code":101,"errorCode":500,"results":[],` +
	`"FileParseExitCode":1,"tk:content":"","xmpTPg:NPages":"0","usage_info":{"pages_processed":0}}\`

// exchange is one request, the answer that the backend has ready for it, and
// what Scanmeter must make of them.
type exchange struct {
	name    string
	route   string // a method and a path, such as "POST /ocr"
	request content
	answer  content
	status  int // of the backend's answer; 200 if 0
	want    outcome
}

// content is a body and its Content-Type.
type content struct {
	mediaType string
	body      string
}

// outcome is what becomes of an exchange.
type outcome struct {
	reachesBackend bool
	// status is that of Scanmeter's own error, or 0 if the client gets the backend's answer.
	status int
	scans  int64
}

var (
	free        = outcome{reachesBackend: true}
	withheld    = outcome{reachesBackend: true, status: http.StatusBadGateway}
	unlisted    = outcome{status: http.StatusNotFound}
	refused     = outcome{status: http.StatusUnprocessableEntity}
	unsupported = outcome{status: http.StatusUnsupportedMediaType}
)

func charged(scans int64) outcome { return outcome{reachesBackend: true, scans: scans} }

var (
	zipFile = content{"application/zip", "PK\x03\x04 the extracted text"}
	// unknownShape has text where no preset expects it, as after a backend's upgrade.
	unknownShape = jsonOf(`{"extracted":TEXT}`)
)

// jsonOf returns JSON in which TEXT stands for a string from a customer's document.
func jsonOf(shape string) content {
	quoted, _ := json.Marshal(documentText) // a string always encodes
	return content{"application/json", strings.ReplaceAll(shape, "TEXT", string(quoted))}
}

// part is one part of a multipart form. Only a file has a fileName.
type part struct{ name, fileName, value string }

func field(name, value string) part { return part{name: name, value: value} }

func pdf(name string) part { return part{name, "scan.pdf", "%PDF-1.7 a document"} }

func formOf(parts ...part) content {
	var body bytes.Buffer // writing to it cannot fail
	form := multipart.NewWriter(&body)
	for _, p := range parts {
		if p.fileName == "" {
			_ = form.WriteField(p.name, p.value)
			continue
		}
		file, _ := form.CreateFormFile(p.name, p.fileName)
		_, _ = io.WriteString(file, p.value)
	}
	_ = form.Close()
	return content{form.FormDataContentType(), body.String()}
}

// each returns a copy of e for each route.
func each(e exchange, routes ...string) []exchange {
	exchanges := make([]exchange, len(routes))
	for i, route := range routes {
		exchanges[i] = e
		exchanges[i].route = route
	}
	return exchanges
}

// on gives each exchange the route, and the request too unless it has its own.
func on(route string, request content, exchanges []exchange) []exchange {
	for i := range exchanges {
		exchanges[i].route = route
		exchanges[i].request = cmp.Or(exchanges[i].request, request)
	}
	return exchanges
}

// freeRoutes expects each route to deliver, at no cost, what a metered route would withhold.
func freeRoutes(routes ...string) []exchange {
	return each(exchange{name: "free route", answer: unknownShape, want: free}, routes...)
}

func unlistedRoutes(routes ...string) []exchange {
	return each(exchange{name: "unlisted route", answer: unknownShape, want: unlisted}, routes...)
}

// site is a node with several Scanmeter handlers in front of one stand-in
// backend. A request picks its handler with the X-Handler header. Exchanges run
// one at a time, so that each change in usage belongs to one of them.
type site struct {
	node *rig.Node
	key  string

	mu       sync.Mutex
	current  exchange
	received []string // the bodies that reached the backend during the current exchange
}

// startSite takes the inside of each scanmeter block, by the handler's name.
func startSite(t *testing.T, handlers map[string]string) *site {
	t.Helper()
	s := &site{}
	backend := rig.Serve(t, http.HandlerFunc(s.answer))
	var config strings.Builder
	for name, lines := range handlers {
		fmt.Fprintf(&config, "@%s header X-Handler %[1]s\nhandle @%[1]s {\nscanmeter {\n%s\n}\nreverse_proxy %s\n}\n", name, lines, backend)
	}
	config.WriteString("handle {\nscanmeter\n}") // answers /v1/quota
	s.node = rig.Start(t, rig.Config{App: "plan large {\nscans 1000000\npoll_rate 10000\n}", Site: config.String()})
	s.key = s.node.Account("customer", "large")
	return s
}

// answer is the stand-in backend.
func (s *site) answer(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // run reports a body that is cut short
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received = append(s.received, string(body))
	w.Header().Set("Content-Type", s.current.answer.mediaType)
	w.WriteHeader(cmp.Or(s.current.status, http.StatusOK))
	_, _ = io.WriteString(w, s.current.answer.body)
}

// run sends an exchange's request to a handler, with prefix before its path, and checks the outcome.
func (s *site) run(t *testing.T, handler, prefix string, e exchange) {
	t.Helper()
	s.mu.Lock()
	s.current, s.received = e, nil
	s.mu.Unlock()

	method, path, _ := strings.Cut(e.route, " ")
	header := http.Header{"X-Handler": {handler}}
	if e.request.mediaType != "" {
		header.Set("Content-Type", e.request.mediaType)
	}
	usedBefore := s.node.Used(s.key)
	response := s.node.Do(rig.Request{Method: method, Path: prefix + path, Key: s.key, Header: header, Body: []byte(e.request.body)})
	scans := s.node.Used(s.key) - usedBefore

	s.mu.Lock()
	defer s.mu.Unlock()
	got := outcome{reachesBackend: len(s.received) > 0, scans: scans}
	if response.Status != cmp.Or(e.status, http.StatusOK) || string(response.Body) != e.answer.body {
		got.status = response.Status
	}
	if got != e.want {
		t.Errorf("%s, %s: got %+v, want %+v; the client got %d %.300s", e.route, e.name, got, e.want, response.Status, response.Body)
	}
	if got.reachesBackend && s.received[0] != e.request.body {
		t.Errorf("%s, %s: the backend got %q, want the request's body", e.route, e.name, s.received[0])
	}
}

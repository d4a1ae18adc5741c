package caddymodule

import (
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// adaptSites adapts some sites, in which a semicolon stands for a line break.
func adaptSites(t *testing.T, sites string) []byte {
	t.Helper()
	adapted, err := adaptLines("{;auto_https off;log {;level ERROR;};scanmeter {;plan a;};};" + sites)
	if err != nil {
		t.Fatal(err)
	}
	return adapted
}

// handlersOf provisions a configuration, and returns its handlers.
func handlersOf(t *testing.T, text []byte) []*Handler {
	t.Helper()
	config := new(caddy.Config)
	if err := caddy.StrictUnmarshalJSON(text, config); err != nil {
		t.Fatal(err)
	}
	ctx, err := caddy.ProvisionContext(config)
	if err != nil {
		t.Fatal(err)
	}
	app, err := scanmeterApp(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return app.handlers
}

// capacitiesOf returns the places of each capacity in a configuration, by its name in the ledger.
func capacitiesOf(t *testing.T, text []byte) map[string]int {
	t.Helper()
	places := map[string]int{}
	for _, h := range handlersOf(t, text) {
		if c := h.backendCapacity(); c != nil {
			places[string(c.Name)] = c.Places
		}
	}
	return places
}

func TestAnUnnamedCapacityIsNamedAfterItsSite(t *testing.T) {
	const one, two, three = " {;scanmeter {;capacity 1;};};", " {;scanmeter {;capacity 2;};};", " {;scanmeter {;capacity 3;};};"
	for sites, want := range map[string]map[string]int{
		":8080" + one:                {"@default": 1},
		"http://10.0.0.7:8080" + one: {"@default": 1},
		":8080, :8081" + one:         {"@default": 1},

		"http://a.example, http://b.example:8080" + one:        {"@a.example": 1},
		"http://b.example" + two + "http://a.example" + one:    {"@a.example": 1, "@b.example": 2},
		":8083" + one + ":8082, :8084" + two + ":8081" + three: {"@default": 1, "@default#2": 2, "@default#3": 3},

		":8079 {;scanmeter;};:8078 {;scanmeter {;capacity 9 default;};};:8080" + one: {"default": 9, "@default": 1},

		"http://a.example {;handle_path /tika/*" + one + "handle /docling/*" + two + "handle" + three + "}": {
			"@a.example/tika": 1, "@a.example/docling": 2, "@a.example": 3,
		},
	} {
		if got := capacitiesOf(t, adaptSites(t, sites)); !maps.Equal(got, want) {
			t.Errorf("%s\n got %v\nwant %v", sites, got, want)
		}
	}
}

func TestHandlersInJSONHaveTheirOwnCapacities(t *testing.T) {
	const config = `{"logging": {"logs": {"default": {"level": "ERROR"}}}, "apps": {"scanmeter": {"plans": {"a": {}}}, "http": {"servers": {
		"b": {"listen": [":8080"], "routes": [{"handle": [{"handler": "scanmeter", "capacity": {"places": 3}}]}]},
		"a": {"listen": [":8081"], "routes": [
			{"match": [{"method": ["PUT"]}], "handle": [{"handler": "scanmeter", "capacity": {"places": 1}}], "terminal": true},
			{"handle": [{"handler": "scanmeter", "capacity": {"places": 2}}]}]}}}}}`
	want := map[string]int{"@default": 1, "@default#2": 2, "@default#3": 3}
	for range 10 { // as Caddy provisions its servers in any order
		if got := capacitiesOf(t, []byte(config)); !maps.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func TestASiteOnTwoPortsHasItsTasksUnderOneName(t *testing.T) {
	const track = "track /tasks {;id `json(\"id\")`;result /tasks/{id};}"
	sites := ":8079 {;scanmeter {;preset tika;};};:8082, http://a.example:8083 {;scanmeter {;preset mineru;};};:8080, http://b.example:8084 {;scanmeter {;" + track + ";};}"
	copies := map[string]int{}
	for _, h := range handlersOf(t, adaptSites(t, sites)) {
		if h.hasTracks() {
			copies[h.nameAmong((*Handler).hasTracks)]++
		}
	}
	if want := map[string]int{"@default": 2, "@default#2": 2}; !maps.Equal(copies, want) {
		t.Errorf("the handlers with tasks are named %v", copies)
	}
}

func TestOneCapacityHasOneNumber(t *testing.T) {
	name := strings.Repeat("n", 64)
	for second, cause := range map[string]string{
		"4 " + name: "",
		"5 other":   "",
		"5":         "",
		"5 " + name: "capacity " + name + " is 4 in one handler and 5 in another",
	} {
		err := validateJSON(adaptSites(t, ":8080 {;scanmeter {;capacity 4 "+name+";};};:8081 {;scanmeter {;capacity "+second+";};}"))
		if (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
			t.Errorf("beside capacity %s: got %v, want %q", second, err, cause)
		}
	}
}

func TestAPlansQueueAndWeightAtABackend(t *testing.T) {
	backend := &quota.Capacity{Name: "gpu", Places: 4}
	for text, want := range map[string]quota.Capacity{
		`{}`:                               {Weight: 1, Queue: 30},
		`{"concurrency": 2}`:               {Weight: 1, Queue: 30},
		`{"queue": 0}`:                     {Weight: 1, Queue: 0},
		`{"queue": 10000, "weight": 1000}`: {Weight: 1000, Queue: 10000},
	} {
		p := new(Plan)
		if err := errors.Join(json.Unmarshal([]byte(text), p), p.check("a")); err != nil {
			t.Fatal(err)
		}
		want.Name, want.Places = backend.Name, backend.Places
		if got := p.compile("a", false).At(backend); *got != want {
			t.Errorf("plan %s: got %+v, want %+v", text, *got, want)
		}
	}
}

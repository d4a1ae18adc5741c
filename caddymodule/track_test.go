package caddymodule

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

const trackFrame = "{;scanmeter {;plan a;};};:8080 {;scanmeter {;%s;};}"

func TestATrackBlockAdaptsToItsJSON(t *testing.T) {
	const block = "track POST /a /b {;id `json(\"id\")`;status /s/{id};result /r/{id} /r?t={id};failed false;pending true;expire 2s;cost 3;reserve 2;}"
	adapted, err := adaptLines(fmt.Sprintf(trackFrame, block))
	if err != nil {
		t.Fatal(err)
	}
	const want = `[{"cost":"3","expire":2000000000,"failed":"false","id":"json(\"id\")","pending":"true","reserve":2,` +
		`"result":["/r/{id}","/r?t={id}"],"routes":{"paths":["POST /a","POST /b"]},"status":["/s/{id}"]}]`
	if got := findHandlers(gjson.ParseBytes(adapted))[0].Get("track").Raw; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if err := validateJSON(adapted); err != nil {
		t.Error(err)
	}
}

func TestABadTrackBlockNamesItsLineAndCause(t *testing.T) {
	const id = "id `json(\"id\")`"
	for block, cause := range map[string]string{
		"track #!":                                     "an argument is missing",
		"track /a #!":                                  "it needs an id",
		"track /a { #!;" + id + ";}":                   "it needs a result path",
		"track /a {;id `\"7\"` #!;}":                   "every task the same id",
		"track /a {;id `header(\"a\") == \"\"` #!;}":   "must give a string or a whole number",
		"track /a {;failed 1 #!;}":                     "must give true or false",
		"track /a {;pending json( #!;}":                "Syntax error",
		"track /a {;result /r #!;}":                    "with {id} in it once",
		"track /a {;result r/{id} #!;}":                "with {id} in it once",
		"track /a {;result /{id}/{id} #!;}":            "with {id} in it once",
		"track /a {;status /*/{id} #!;}":               "no wildcard",
		"track /a {;status /a/../{id} #!;}":            "not a plain path",
		"track /a {;status /s?kind=status&t={id} #!;}": "not a plain path",
		"track /a {;expire 31d #!;}":                   "from 1s to 30d",
		"track /a {;expire 0 #!;}":                     "not a positive duration",
		"track /a {;cost -1 #!;}":                      "negative",
		"track /a {;poll /s/{id} #!;}":                 `unknown option "poll"`,

		"track /a {;" + id + ";result /r/{id};};track /b { #!;" + id + ";result /r/{id};}": "/r/{id} is in two track blocks",
	} {
		expectFault(t, fmt.Sprintf(trackFrame, block), cause)
	}
}

func TestATrackBlockSharesAPathOnlyWithThePresetsThatItReplaces(t *testing.T) {
	for paths, cause := range map[string]string{
		"result /v1/result/{id} /v1/status/poll/{id}": "",
		"result /other/{id}":                          "",
		"result /v1/status/poll/{id} /v1/result/{id}": "make /v1/result/{id} the first result path",
		"result /a/{id};status /v1/status/poll/{id}":  "/v1/status/poll/{id} is in the preset's track block too",
	} {
		err := validateJSON(adaptSites(t, ":8080 {;scanmeter {;preset docling;track /a {;id `json(\"id\")`;"+paths+";};};}"))
		if (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", paths, err, cause)
		}
	}
}

func TestABadTrackInJSONNamesItsCause(t *testing.T) {
	const routes, id, result = `"routes": {"paths": ["/a"]}`, `"id": "json('id')"`, `"result": ["/r/{id}"]`
	object := func(members ...string) string { return "{" + strings.Join(members, ", ") + "}" }
	for tracks, cause := range map[string]string{
		"null":                 "null",
		object(id, result):     "needs a path or a matcher",
		object(routes, result): "needs an id",
		object(routes, id):     "needs a result path",
		object(routes, id, result, `"expire": -1`):                    "from 1s to 30d",
		object(routes, id, result) + "," + object(routes, id, result): "in two track blocks",
	} {
		err := validateJSON(fmt.Appendf(nil, `{"apps": {"scanmeter": {"plans": {"a": {}}},
			"http": {"servers": {"api": {"listen": [":8080"], "routes": [{"handle": [{"handler": "scanmeter", "track": [%s]}]}]}}}}}`, tracks))
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", tracks, err, cause)
		}
	}
}

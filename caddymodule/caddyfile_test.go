package caddymodule

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

var rewriteFixtures = flag.Bool("rewrite-fixtures", false, "write testdata/adapt/*.json anew")

func TestMain(m *testing.M) {
	// Under Kubernetes the default store is refused, and most configurations here name no other.
	_ = os.Unsetenv("KUBERNETES_SERVICE_HOST")
	m.Run()
}

func adaptCaddyfile(text string) ([]byte, error) {
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(text), map[string]any{"filename": "site.caddyfile"})
	return adapted, err
}

// adaptLines adapts a Caddyfile in which a semicolon stands for a line break.
func adaptLines(text string) ([]byte, error) {
	return adaptCaddyfile(strings.ReplaceAll(text, ";", "\n"))
}

// validateJSON does what "caddy validate" does.
func validateJSON(text []byte) error {
	config := &caddy.Config{Logging: &caddy.Logging{Logs: map[string]*caddy.CustomLog{"default": {BaseLog: caddy.BaseLog{Level: "ERROR"}}}}}
	if err := caddy.StrictUnmarshalJSON(text, config); err != nil {
		return err
	}
	return caddy.Validate(config)
}

func TestCaddyfilesAdaptToTheirJSON(t *testing.T) {
	t.Setenv("WEBHOOK_SECRET", "whsec_"+strings.Repeat("c2Vj", 11))
	t.Setenv("NATS_PASSWORD", "secret")
	paths, _ := filepath.Glob("testdata/adapt/*.caddyfile")
	if len(paths) == 0 {
		t.Fatal("there are no fixtures")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			text, err := os.ReadFile(path)
			must(err)
			adapted, err := adaptCaddyfile(string(text))
			must(err)
			var got bytes.Buffer
			must(json.Indent(&got, append(adapted, '\n'), "", "\t"))
			fixture := strings.TrimSuffix(path, "caddyfile") + "json"
			if *rewriteFixtures {
				must(os.WriteFile(fixture, got.Bytes(), 0o644))
			}
			want, err := os.ReadFile(fixture)
			must(err)
			if got.String() != string(want) {
				t.Errorf("it differs from %s:\n%s", fixture, &got)
			}
			must(validateJSON(want))

			fromWindows, err := adaptCaddyfile("\uFEFF" + strings.ReplaceAll(string(text), "\n", "\r\n"))
			if !bytes.Equal(fromWindows, adapted) {
				t.Errorf("with a byte order mark and CRLF: %v\n%s", err, fromWindows)
			}
		})
	}
}

// Each fault's line is marked with "#!", and a semicolon stands for a line break.
func TestBadCaddyfileNamesFileLineAndCause(t *testing.T) {
	const frame = "{;scanmeter {;plan a {;%s;};%s;};};:8080 {;scanmeter {;%s;};}"
	for place, faults := range []map[string]string{
		{
			"rte 5 #!":                      `unknown option "rte"; the options here are alert, concurrency`,
			"rate #!":                       `an argument is missing; write "rate N [WINDOW]"`,
			"rate 5 2s 3 #!":                "too many arguments",
			"rate -5 #!":                    "-5 is negative",
			"rate 0 #!":                     "at least 1",
			"rate 60/min #!":                "not a whole number",
			"rate 5 soon #!":                "not a positive duration",
			"rate 5 -2s #!":                 "not a positive duration",
			"rate 5;rate 6 #!":              "set twice",
			"rate 5 { #!;burst 3;}":         "takes no block",
			"scans -1 #!":                   "negative",
			"scans 2,000 #!":                "not a whole number",
			"scans 2.000 #!":                "not a whole number",
			"scans 5 monthly #!":            `only "once" may follow`,
			"scans 5;overage -1 #!":         "negative",
			"concurrency 1;queue -1 #!":     "negative",
			"weight 0 #!":                   "at least 1",
			"weight 1.5 #!":                 "not a whole number",
			"scans 5;alert most #!":         "percentage such as 80%",
			`features "" #!`:                "an argument is empty",
			"scans 99999999999999999999 #!": "not a whole number",
		},
		{
			"plan a #!":                          `duplicate plan "a"`,
			"plan #!":                            "an argument is missing",
			"plan b c #!":                        "too many arguments",
			"plan b { #!;overage 5;}":            "need scans",
			"plan b { #!;queue 10001;}":          "above 10000",
			"plan b { #!;weight 1001;}":          "above 1000",
			"plan b { #!;rate 5 2d;}":            "at most 24h",
			"plan b { #!;scans 1000000000001;}":  "above 1000000000000",
			"plan b { #!;alert credits<5;}":      "needs scans",
			"plan b { #!;alert 80%;}":            "includes none",
			"datadir /x #!":                      "unknown option",
			"data_dir #!":                        "an argument is missing",
			"retention -1d #!":                   "not a positive duration",
			"spool_size -1GB #!":                 "not a positive size",
			"spool_size 1,5GB #!":                "not a positive size",
			"webhook https://a.example #!":       "an argument is missing",
			"webhook_allow 10.0.0.1 #!":          "not a range",
			"nats #!":                            "an argument is missing",
			"nats nats://a {;replicas 9 #!;}":    "from 1 to 5",
			"nats nats://a {;password x #!;}":    "unknown option",
			"nats nats://a {;namespace a.b #!;}": "namespace",
		},
		{
			"shadow on #!":                                  "too many arguments",
			"plan a #!":                                     "unknown option",
			"public #!":                                     "an argument is missing",
			"public health #!":                              "neither a path",
			"free @nothing #!":                              "@nothing is not defined",
			"require tables #!":                             "an argument is missing",
			`success json("ok") == true #!`:                 "too many arguments; write \"success `EXPRESSION`\"",
			"success `json(\"ok\") ==` #!":                  "Syntax error",
			"success `1 + 1` #!":                            "true or false",
			"cost -1 #!":                                    "negative",
			"preset nobody #!":                              "the presets are [docling",
			"reserve -1 #!":                                 "negative",
			"reserve 1000001 #!":                            "from 1 to 1000000",
			"on_unreadable charge #!":                       "withhold or free",
			"dialect other #!":                              "neither idparse nor parsurai",
			`brand "Acme Inc" #!`:                           "letters, digits and hyphens",
			"brand Acme Inc #!":                             "not a URL",
			"upgrade_url acme.example #!":                   "not a URL",
			"endpoint qouta /q #!":                          "none of [account",
			"endpoint quota q #!":                           "plain path",
			"endpoint usage off;endpoint usage /u #!":       "set twice",
			"key_header X-API-Key: #!":                      "no header name",
			`key_header X-Key "a b" #!`:                     "one word",
			"verify auth:8080 #!":                           "http or https URL",
			"verify http://a;account {a} #!":                "either verify or account",
			"capacity #!":                                   `write "capacity N [NAME]"`,
			"capacity 0 #!":                                 "at least 1",
			"capacity 10001 #!":                             "from 1 to 10000",
			"capacity gpu 4 #!":                             "not a whole number",
			"capacity 4 @default #!":                        "a letter or digit",
			"capacity 4 " + strings.Repeat("n", 65) + " #!": "up to 63 more",
			"replay on #!":                                  "not a positive duration",
			"replay 0 #!":                                   "not a positive duration",
			"replay 30d1s #!":                               "above 30d",
			"timeout -1s #!":                                "not a positive duration",
			"timeout 30 #!":                                 "not a positive duration",
			"reserve_wait -1s #!":                           "duration",
			"max_request_size -1 #!":                        "not a positive size",
			"max_response_size 0 #!":                        "not a positive size",
			"jobs /edits/* #!":                              "no wildcard",
			"meter #!":                                      "an argument is missing",
			"meter post /a #!":                              "a method in capitals",
			"meter POST #!":                                 "a path must follow",
			"meter /a GET /b #!":                            "must come before the paths",
			"free GET @nothing #!":                          "inside the matcher",
			"meter /a {;cost -1 #!;}":                       "negative",
			"meter /a {;cost 1;cost 2 #!;}":                 "set twice",
			"meter /a {;preset tika #!;}":                   "the options here are cost, failure, reserve, success",
			"failure `1` #!":                                "true or false",
			"unlisted free #!":                              "meter or refuse",
			"preset tika tika/ #!":                          "plain path",
			"upload /a {;refuse a b #!;}":                   "one field a line",
			"upload /a {;refuse a unless #!;}":              "one field a line",
			"upload /a #!":                                  "at least one check",
			"upload /a {;types gif #!;}":                    "gif",
			"upload /a {;max_items a -1 #!;}":               "negative",
		},
	} {
		for fault, cause := range faults {
			parts := []any{"", "", ""}
			parts[place] = fault
			expectFault(t, fmt.Sprintf(frame, parts...), cause)
		}
	}
	const app = "{;scanmeter {;plan a;};};:8080 {;"
	for text, cause := range map[string]string{
		"{;scanmeter #!;}":                                      "no plan is defined",
		"{;scanmeter on { #!;plan a;};}":                        "no argument",
		"{;scanmeter {;plan a;};scanmeter { #!;plan b;};}":      "set twice",
		"{;scanmeter { #!;plan a;data_dir /x;nats nats://a;};}": "either it or nats",
		app + "scanmeter starter #!;}":                          `not "starter"`,
		app + "scanmeter { #!;jobs /edits;forward_key;};}":      "separate handlers",
		app + "scanmeter { #!;endpoint usage /v1/quota;};}":     "the same path",
	} {
		expectFault(t, text, cause)
	}
}

func expectFault(t *testing.T, text, cause string) {
	t.Helper()
	before, _, _ := strings.Cut(text, "#!")
	where := fmt.Sprint("site.caddyfile:", strings.Count(before, ";")+1)
	_, err := adaptLines(text)
	if err == nil || !strings.Contains(err.Error(), cause) || !strings.HasSuffix(err.Error(), where) {
		t.Errorf("%s\n got %v\nwant %q at %s", text, err, cause, where)
	}
}

func TestBadJSONNamesItsCause(t *testing.T) {
	const plans = `"plans": {"a": {}}`
	for _, c := range []struct{ app, handler, cause string }{
		{``, ``, "no plan is defined"},
		{`"plans": {"a": null}`, ``, "it is null"},
		{`"plans": {"a": {"scan": 5}}`, ``, `unknown field "scan"`},
		{`"plans": {"a": {"rate": -1}}`, ``, "rate is -1"},
		{`"plans": {"a": {"weight": -1}}`, ``, "weight is -1"},
		{`"plans": {"a": {"queue": -1}}`, ``, "queue is -1"},
		{`"plans": {"a": {"scans": -1}}`, ``, "scans is -1"},
		{`"plans": {"a": {"rate": 1, "window": "-1s"}}`, ``, "must be positive"},
		{`"plans": {"": {}}`, ``, "1 to 64 bytes"},
		{plans + `, "retention": "1m"`, ``, "at least 1h"},
		{plans + `, "spool_size": -1`, ``, "negative"},
		{plans + `, "nats": {"urls": ["a:4222"]}`, ``, "nats://HOST:PORT"},
		{plans + `, "data_dir": "{env.SCANMETER_UNSET}"`, ``, "SCANMETER_UNSET"},
		{plans, `, "shadows": true`, `unknown field "shadows"`},
		{plans, `, "timeout": -1`, "negative"},
		{plans, `, "replay": "-1s"`, "negative"},
		{plans, `, "capacity": {"name": "gpu"}`, "capacity is 0"},
		{plans, `, "reserve": -1`, "reserve must be"},
		{plans, `, "public": {}`, "needs a path or a matcher"},
		{plans, `, "require": [null]`, "null"},
		{plans, `, "meter": [null]`, "null"},
		{plans, `, "meter": [{"cost": "2"}]`, "needs a path or a matcher"},
		{plans, `, "unlisted": "free"`, "meter or refuse"},
		{plans, `, "preset_prefix": "/a"`, "needs a preset"},
		{plans, `, "require": [{"feature": "tables", "routes": {"paths": ["/t"]}}]`, `no plan has the feature "tables"`},
		{plans, `, "uploads": [{"routes": {"paths": ["/t"]}, "max_size": -1}]`, "negative"},
		{plans, `, "account": {}`, "needs a placeholder"},
		{plans, `, "default_plan": "b"`, `plan "b" is not in the configuration`},
		{plans, `, "verify": "{env.SCANMETER_UNSET}"`, "SCANMETER_UNSET"},
		{plans, `, "jobs": [{"path": "/edits"}], "forward_key": true`, "separate handlers"},
	} {
		err := validateJSON(fmt.Appendf(nil, `{"apps": {"scanmeter": {%s},
			"http": {"servers": {"api": {"listen": [":8080"], "routes": [{"handle": [{"handler": "scanmeter" %s}]}]}}}}}`, c.app, c.handler))
		if err == nil || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%s %s: got %v, want %q", c.app, c.handler, err, c.cause)
		}
	}
}

func TestASecondPriceByMatcherDoesNotLoad(t *testing.T) {
	const dear = "scanmeter /v1/tables {;cost 3;};"
	for site, refused := range map[string]bool{
		dear + "scanmeter":                                                         true,
		"scanmeter {;cost 2;};" + dear:                                             true,
		"scanmeter /v1/tables/* {;cost 3;};scanmeter /v1/*":                        true,
		"scanmeter /one/* {;cost 3;};scanmeter /other/*":                           false,
		"@paid not path /new;scanmeter @paid {;cost 3;};scanmeter /new {;shadow;}": false,
		dear + "scanmeter /v1/ocr":                                                 true,
		"route {;scanmeter;" + dear + "}":                                          true,
		"@m method PUT;scanmeter @m {;preset tika;};scanmeter":                     true,
		dear:                                    false,
		dear + "scanmeter /v1/forms {;cost 3;}": false,
		"scanmeter /big {;max_request_size 1GB;};scanmeter {;cost 2;}":   false,
		"scanmeter;handle /other/* {;scanmeter {;cost 3;};respond 200;}": false,
	} {
		for _, address := range []string{":8080", "http://api.example"} {
			adapted, err := adaptLines("{;scanmeter {;plan a;};};" + address + " {;" + site + ";respond 200;}")
			if err == nil {
				err = validateJSON(adapted)
			}
			if refused != (err != nil) || refused && !strings.Contains(err.Error(), "meter PATH") {
				t.Errorf("%s at %s: %v", site, address, err)
			}
		}
	}
}

package caddymodule

import (
	"fmt"
	"strings"
	"testing"
)

func TestABadExportNamesItsCauseAndNoSecret(t *testing.T) {
	check := func(err error, input, want string) {
		t.Helper()
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "s3cret") {
			t.Errorf("%s: got %v, want %q", input, err, want)
		}
	}
	for lines, want := range map[string]string{
		"export":                           "an argument is missing",
		"export paddle":                    `write "export stripe" with a block`,
		"export stripe s3cret":             `write "export stripe" with a block`,
		"export cloudevents":               `or "export cloudevents URL"`,
		"export stripe":                    "needs both key and event_name, at site.caddyfile:4",
		"export stripe {;key s3cret;}":     "needs both key and event_name",
		"export stripe {;only included;}":  `only takes "overage", not "included", at site.caddyfile:5`,
		"export stripe {;key s3cret a b;}": `too many arguments; write "key SECRET"`,
		"export stripe {;meter scans;}":    "the options here are event_name, key, only, url",

		"export cloudevents http://a;export cloudevents http://b":            "only one export cloudevents",
		"export cloudevents http://a {;header Authorization Bearer s3cret;}": `write "header NAME VALUE"`,
	} {
		_, err := adaptLines("{;scanmeter {;plan a;" + lines + ";};}")
		check(err, lines, want)
	}
	for export, want := range map[string]string{
		`"stripe": {"key": "s3cret"}`:                                              "export stripe: it needs both",
		`"stripe": {"key": "s3cret", "event_name": "a", "only": "all"}`:            `only takes "overage"`,
		`"stripe": {"key": "{env.SCANMETER_UNSET}", "event_name": "a"}`:            "env.SCANMETER_UNSET",
		`"stripe": {"key": "pk_s3cret", "event_name": "a"}`:                        "not a publishable key",
		`"cloudevents": {"url": "ftp://u:s3cret@a"}`:                               "export cloudevents: the URL must start with",
		`"cloudevents": {"url": "http://a", "headers": {"A": ["s3cret\n"]}}`:       "line break",
		`"cloudevents": {"url": "http://a", "headers": {"A": ["s3cret{env.NO}"]}}`: "env.NO",
	} {
		check(validateJSON([]byte(`{"apps": {"scanmeter": {"plans": {"a": {}}, "export": {`+export+`}}}}`)), export, want)
	}
}

package caddymodule

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

// hush is a token of the least length. No error may hold its start.
const hush = "hushhush0123456789abcdef01234567"

func apiCaddyfile(site string) string {
	return "{;scanmeter {;plan a;};};:8080 {;" + strings.ReplaceAll(site, "HUSH", hush) + ";}"
}

func TestABadAPIDirectiveNamesItsLineAndNoToken(t *testing.T) {
	const form = `must be "token NAME read|write TOKEN"`
	faults := map[string]string{
		"scanmeter_api #!":      "needs a token",
		"scanmeter_api { #!;}":  "needs a token",
		"scanmeter_api HUSH #!": "no other argument",
	}
	for lines, cause := range map[string]string{
		"HUSH #!":                            form,
		"token shop HUSH #!":                 form,
		"token shop write #!;HUSH":           form,
		"token shop write HUSH HUSH #!":      form,
		"token shop write HUSH { #!;a;}":     form,
		"token shop write {$API_NOT_SET} #!": form,
		"token HUSH write shop #!":           "name must be",
		`token "my shop" write HUSH #!`:      "name must be",
		"token shop HUSH write #!":           "must be read or write",
		`token shop write "" #!`:             "is empty",
		`token shop write "HUSH HUSH" #!`:    "without spaces",
		"token shop write HUSHé #!":          "printable ASCII",
		"token shop write HUSH{env.A} #!":    "one placeholder",

		"token shop write " + hush[:31] + " #!":                       "at least 32 characters and at most 512, but has 31",
		"token shop write " + strings.Repeat(hush, 16) + "x #!":       "but has 513",
		"token " + strings.Repeat("n", 31) + " write HUSH #!":         "name must be",
		"token shop write {evn.A_NAME_OF_MORE_THAN_32_CHARACTERS} #!": "one placeholder",
		"token shop write HUSH;token shop read HUSH2 #!":              "two tokens are named shop",
	} {
		faults["scanmeter_api {;"+lines+";}"] = cause
	}
	for site, cause := range faults {
		expectFault(t, apiCaddyfile(site), cause)
		_, err := adaptLines(apiCaddyfile(site))
		if strings.Contains(fmt.Sprint(err), "hushhush") {
			t.Errorf("%s: the error holds the token: %v", site, err)
		}
	}
}

func TestAnAdaptedAPIHoldsNoToken(t *testing.T) {
	t.Setenv("API_A", hush+"a")
	t.Setenv("API_B", hush+"b")
	longest := "token " + strings.Repeat("n", 30) + " read " + strings.Repeat(hush, 16)
	site := "scanmeter_api {;token a write {env.API_A};token b write {$API_B};token c read HUSH;" + longest + ";}"
	adapted, err := adaptLines(apiCaddyfile(site))
	if err == nil {
		err = validateJSON(adapted)
	}
	if err != nil || strings.Contains(string(adapted), "hushhush") {
		t.Errorf("got %v, %s", err, adapted)
	}
}

func TestAnAPIWithABadTokenDoesNotLoad(t *testing.T) {
	t.Setenv("API_BLANK", " \n")
	t.Setenv("API_SHORT", hush[:31]+"\n")
	t.Setenv("API_GOOD", hush)
	t.Setenv("API_LINES", hush+"\n"+hush)
	shop := func(members string) string { return `{"name": "shop", "access": "write", ` + members + `}` }
	given := func(token string) string { return shop(fmt.Sprintf(`"token": %q`, token)) }
	digestOf := func(token string) string { return fmt.Sprintf(`"sha256": "%x"`, admin.DigestToken(token)) }
	for _, c := range []struct{ tokens, cause string }{
		{``, "needs a token"},
		{`null`, "name must be"},
		{`{"name": "shop", "token": "` + hush + `"}`, "must be read or write"},
		{given(""), "token shop: the token is empty"},
		{given("{env.API_NOT_SET}"), "token shop: {env.API_NOT_SET}: the variable is not set"},
		{given("{env.API_BLANK}"), "is empty"},
		{given("{env.API_SHORT}"), "but has 31"},
		{given("{env.API_LINES}"), "one line"},
		{given("{file." + filepath.Join(t.TempDir(), "none") + "}"), "no such file"},
		{given("{file." + t.TempDir() + "}"), "is a directory"},
		{given("{http.request.header.X-Any-Token-Will-Do}"), "one placeholder"},
		{shop(`"sha256": "` + hush + `"`), "64 hexadecimal digits"},
		{shop(digestOf("")), "of an empty token"},
		{shop(digestOf(hush) + `, "token": "{env.API_GOOD}"`), "either token or sha256"},
		{given(hush) + "," + given(hush+"2"), "two tokens are named shop"},
		{given("{env.API_GOOD}") + `, {"name": "b", "access": "read", ` + digestOf(hush) + `}`, "tokens shop and b are the same"},
	} {
		err := validateJSON(fmt.Appendf(nil, `{"apps": {"scanmeter": {"plans": {"a": {}}},
			"http": {"servers": {"api": {"listen": [":8080"], "routes": [{"handle": [{"handler": "scanmeter_api", "tokens": [%s]}]}]}}}}}`, c.tokens))
		if err == nil || !strings.Contains(err.Error(), c.cause) || strings.Contains(err.Error(), "hushhush") {
			t.Errorf("%s: got %v, want %q and no token", c.tokens, err, c.cause)
		}
	}
}

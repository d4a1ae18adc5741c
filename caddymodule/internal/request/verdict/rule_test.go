package verdict

import (
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

const plenty = 1 << 30

// secret stands for document content: check fails any Cause that holds it.
const secret = "Lovelace"

// result is the part of a verdict that most tests compare.
type result struct {
	outcome Outcome
	cost    int64
}

var (
	free     = result{outcome: Failure}
	withheld = result{outcome: Unreadable}
	cutOff   = result{outcome: CutOff}
)

func charged(cost int64) result { return result{Success, cost} }

func compile(t testing.TB, spec Spec) *Rule {
	t.Helper()
	r, err := Compile(spec)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// answer returns a 200 with the body and with header fields given as "Name: value".
func answer(t testing.TB, body string, fields ...string) Answer {
	t.Helper()
	a := Answer{Status: http.StatusOK, Header: http.Header{}, Body: spool.NewSpace("", plenty).NewBuffer(plenty)}
	t.Cleanup(func() { _ = a.Body.Close() })
	if _, err := a.Body.Write([]byte(body)); err != nil {
		t.Fatal(err)
	}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		a.Header.Add(name, value)
	}
	return a
}

// judge also checks what must hold for every verdict.
func judge(t testing.TB, r *Rule, a Answer, maxSize int64) Verdict {
	t.Helper()
	space := spool.NewSpace("", plenty)
	v, err := r.Judge(a, space, maxSize)
	if err != nil {
		t.Fatal(err)
	}
	if needsCause := v.Outcome == Unreadable || v.Outcome == CutOff; needsCause != (v.Cause != "") || strings.Contains(v.Cause, secret) {
		t.Errorf("%v has the cause %q", v.Outcome, v.Cause)
	}
	if space.Used() != 0 {
		t.Errorf("Judge left %d bytes in the spool", space.Used())
	}
	return v
}

func check(t testing.TB, spec Spec, want result, body string, fields ...string) Verdict {
	t.Helper()
	v := judge(t, compile(t, spec), answer(t, body, fields...), plenty)
	if (result{v.Outcome, v.Cost}) != want {
		t.Errorf("%+v on %.200q %q = %+v, want %v at cost %d", spec, body, fields, v, want.outcome, want.cost)
	}
	return v
}

var defaultRuleCases = map[string]result{
	`{"success":true}`:                                                              charged(1),
	"\uFEFF\r\n {\t\"success\" : true }\n":                                          charged(1),
	`{"text":"a\\","list":[{"b":"]}"}],"success":true}`:                             charged(1),
	`{"succ\u0065ss":true}`:                                                         charged(1),
	`{"\u0073\u0075\u0063\u0063\u0065\u0073\u0073":true}`:                           charged(1),
	`{"success":false,"success":true}`:                                              charged(1),
	"{\"text\":\"\xff\",\"success\":true}":                                          charged(1),
	`{"success": true, "confidence": NaN}`:                                          charged(1),
	`{ "a" : [ Infinity , -Infinity, { }, [ ], "NaN", -1.5e3 ] , "success": true }`: charged(1),

	`{"success":NaN}`:                                free,
	`{"success":false,"confidence":NaN}`:             free,
	`{"success":true,"success":false}`:               free,
	`{"success":true,"succ\u0065ss":false}`:          free,
	`{"success":false}`:                              free,
	`{"success":"true"}`:                             free,
	`{"success":1}`:                                  free,
	`{"success":null}`:                               free,
	`{"success":[true]}`:                             free,
	`{"Success":true}`:                               free,
	`{"data":{"success":true}}`:                      free,
	`{"text":"\",\"success\":true","success":false}`: free,
	`[{"success":true}]`:                             free,
	`"{\"success\":true}"`:                           free,
	`true`:                                           free,
	`{}`:                                             free,
	``:                                               free,

	`{"success":true`:                          withheld,
	`{"success":true}x`:                        withheld,
	`{"success":true}{"success":true}`:         withheld,
	`{"success":true,"score":nan}`:             withheld,
	`{"success":true,"score":-NaN}`:            withheld,
	`{"success":true,"score":+Infinity}`:       withheld,
	`{"success":true,"score":Inf}`:             withheld,
	`{"success":true,"score":NaN1}`:            withheld,
	`{"success":true,NaN:1}`:                   withheld,
	`{"success":true,"score":[NaN,]}`:          withheld,
	`{"success":true,"score":[NaN NaN]}`:       withheld,
	`{"success":true,"score":[NaN}}`:           withheld,
	`{"success":true,"score":NaN}x`:            withheld,
	`{"success":true,"score":NaN`:              withheld,
	`{"success":true,"score":NaN,"text":"\x"}`: withheld,
	`{"success":true,}`:                        withheld,
	"name,born\n" + secret + ",1815\n":         withheld,
	"\uFEFF\uFEFF" + `{"success":true}`:        withheld,
	"\uFEFF":                                   withheld,
	" ":                                        withheld,
}

func TestDefaultRuleAndItsExpressionAgree(t *testing.T) {
	for _, success := range []string{"", `json("success") == true`, `json("success")`} {
		for body, want := range defaultRuleCases {
			check(t, Spec{Success: success}, want, body, "Content-Type: text/html")
		}
	}
}

func TestNoSuccessMember(t *testing.T) {
	for body, want := range map[string]bool{`{"data":{"success":true}}`: true, `[]`: true, `{"success":null}`: false, ``: false} {
		if v := check(t, Spec{}, free, body); v.NoSuccessMember != want {
			t.Errorf("NoSuccessMember on %s = %t", body, v.NoSuccessMember)
		}
	}
	if check(t, perPage, free, `{}`).NoSuccessMember {
		t.Error("NoSuccessMember is set under an expression")
	}
}

func TestOnly2xxWithABodyIsJudged(t *testing.T) {
	always := compile(t, Spec{Success: "true"})
	for status, want := range map[int]Outcome{0: NotOK, 199: NotOK, 200: Success, 299: Success, 300: NotOK, 500: NotOK} {
		a := answer(t, "text")
		a.Status = status
		if v := judge(t, always, a, plenty); v.Outcome != want {
			t.Errorf("status %d = %v, want %v", status, v.Outcome, want)
		}
	}
	if v := judge(t, always, Answer{Status: http.StatusNoContent}, plenty); v.Outcome != Failure {
		t.Errorf("no body = %v", v.Outcome)
	}
}

func TestSuccessExpressions(t *testing.T) {
	const body = `{"code":100,"whole":3.0,"score":0.5,"id":9007199254740993,"nil":null,"a.b":1,"name":"Ada\n` + secret + `",
		"pages":[{"ok":true,"n":1},{"ok":false,"n":2},{"ok":true,"n":3}],"tags":["x","y"],"meta":{"k":1,"k":2,"j":{}},
		"text":"[1,2]","inner":"{\"ok\":true}","broken":"{\"ok"}`
	for want, expressions := range map[result][]string{
		charged(1): {
			`json("code") == 100 && json("code") == 100.0 && json("code") in [99, 100] && json("code") != "100"`,
			`json("code") + 1 == 101 && json("whole") % 2 == 1 && json("code") / 3 == 33 && json("code") / 8.0 == 12.5`,
			`json("score") * 100 == 50 && 1 - json("score") < 0.6 && json("score") + json("code") > 100`,
			`json("id") == 9007199254740993 && json("id") != 9007199254740992`,
			`json("nil") == null && json("absent") == null && json("absent.deeper") == null && json("pages.7") == null`,
			`json("pages") != null && json("meta") != null && json("name") != null && json("code") != null`,
			`json("name").startsWith("Ada\n") && json("name").matches("^A") && size(json("name")) == 12 && json("name") + "!" != ""`,
			`json("pages.#") == 3 && size(json("pages")) == 3 && json("pages.1.n") == 2 && json("pages|1|n") == 2`,
			`json("pages")[2].n == 3 && json("pages").exists(p, !p.ok) && size(json("pages").filter(p, p.ok)) == 2`,
			`json("pages.#(ok==true)#.n") == [1, 3] && json("pages.#(n==2).ok") == false && json("co*") == 100`,
			`json("pages.#(ok==true)#.n|#") == 2 && json("pages.#(n==9)#.n|#") == 0 && json("absent.#(n==9)#|#") == null`,
			`"x" in json("tags") && json("tags") == ["x", "y"] && ["x", "y"] == json("tags")`,
			`json("meta.k") == 2 && json("meta").k == 2 && size(json("meta")) == 2 && has(json("meta").j) && "k" in json("meta")`,
			`json("a\\.b") == 1 && type(json("@this")) == map`,
			`json("text.#") == null && json("text|#") == null && json("text|0") == null && json("inner.ok") == null`,
			`json("inner.@fromstr.ok") == true && json("broken.@fromstr") == null`,
			`header("x-status") == "done" && header("X-Absent") == ""`,
			`json("absent") > 0 || json("code") == 100`,
		},
		free: {`json("code") == 101`, `json("absent") == true`, `json("code")`, `json("absent") != null && json("absent") > 0`},
		withheld: {
			`json("absent") > 0`, `size(json("absent")) == 0`, `!json("absent")`, `json("name") > 0`, `json("code") / 0 == 1`,
			`json("absent") + 1 == 1`, `json("meta")[json("name")] == 1`, `int(json("name")) == 1`, `timestamp(json("name")) > timestamp(0)`,
		},
	} {
		for _, success := range expressions {
			check(t, Spec{Success: success}, want, body, "X-Status: done")
		}
	}
}

func TestCauseNamesTheMissingValue(t *testing.T) {
	v := check(t, Spec{Success: `json("pages") > 0`}, withheld, `{}`)
	if !strings.Contains(v.Cause, `json("pages") is missing`) {
		t.Errorf("Cause = %q", v.Cause)
	}
}

func TestCostValues(t *testing.T) {
	for value, want := range map[string]result{
		`0`: charged(0), `7`: charged(7), `7.0`: charged(7), `1e2`: charged(100), `1000000`: charged(MaxCost),
		`"0"`: charged(0), `"7"`: charged(7), `" 007 "`: charged(7), `"7.0"`: charged(7),
		`1000001`: withheld, `1e999`: withheld, `18446744073709551617`: withheld, `-1`: withheld, `1.5`: withheld,
		`"-1"`: withheld, `"1.5"`: withheld, `"1,200"`: withheld, `"0x10"`: withheld, `"NaN"`: withheld, `""`: withheld,
		`"` + secret + `"`: withheld, `"` + strings.Repeat("9", 400) + `"`: withheld,
		`null`: withheld, `true`: withheld, `[1]`: withheld, `{}`: withheld,
	} {
		check(t, Spec{Cost: `json("n")`}, want, `{"success":true,"n":`+value+`}`)
		check(t, Spec{Cost: `json("n")`}, free, `{"success":false,"n":`+value+`}`)
	}
	check(t, Spec{Cost: `json("n")`}, withheld, `{"success":true}`)
	check(t, Spec{Cost: `math.ceil(json("n") / 1000.0)`}, charged(3), `{"success":true,"n":2001}`)
	check(t, Spec{Cost: `2 * 3`}, charged(6), `{"success":true}`)
	check(t, Spec{Cost: `0`}, charged(0), `{"success":true}`)

	fromHeader := Spec{Success: "true", Cost: `header("X-Pages")`}
	check(t, fromHeader, charged(12), "%PDF", "X-Pages: 12")
	check(t, fromHeader, withheld, "%PDF")
	check(t, fromHeader, withheld, "%PDF", "X-Pages: 1", "X-Pages: 12")
}

func TestBodyIsReadOnlyWhenNeeded(t *testing.T) {
	for spec, want := range map[Spec]bool{
		{}:                                      true,
		{Cost: `header("X-Pages")`}:             true,
		{Success: "true", Cost: `json("n")`}:    true,
		{Success: "true"}:                       false,
		{Success: `header("A") == 'json("x")'`}: false,
	} {
		if got := compile(t, spec).ReadsBody(); got != want {
			t.Errorf("ReadsBody of %+v = %t", spec, got)
		}
	}
	check(t, Spec{Success: "true"}, charged(1), "not brotli", "Content-Encoding: br")
	for _, success := range []string{
		`header("Content-Type") == "application/zip" || json("ok") == true`,
		`json("ok") == true || header("Content-Type") == "application/zip"`,
	} {
		check(t, Spec{Success: success}, charged(1), "PK", "Content-Type: application/zip")
		check(t, Spec{Success: success}, withheld, "a,b", "Content-Type: text/csv")
	}
	check(t, Spec{Success: `json("error") == null`}, withheld, "a,b")
}

func TestCompileErrors(t *testing.T) {
	for spec, want := range map[Spec]string{
		{Failure: `json("a") ==`}:           "failure: ERROR",
		{Failure: `files()`}:                "gives int, but must give true or false",
		{Cost: `files(1)`}:                  "files() takes no argument, or one string",
		{Cost: `files("")`}:                 "files() takes no argument, or one string",
		{Cost: `length("a")`}:               "length() takes no argument",
		{Success: `json("a") ==`}:           "success: ERROR: <input>:1:13: Syntax error",
		{Success: " "}:                      "Syntax error",
		{Success: `status == 200`}:          "undeclared reference to 'status'",
		{Success: `json(1)`}:                "json() takes one string",
		{Success: `json("")`}:               "json() takes one string",
		{Success: `json("a", "b")`}:         "json() takes one string",
		{Success: `json(json("a"))`}:        "json() takes one string",
		{Success: `header() == ""`}:         "header() takes one string",
		{Success: `header("A") == 1`}:       "no matching overload",
		{Success: `header("A")`}:            "gives string, but must give true or false",
		{Success: `json("a").matches("(")`}: "invalid matches argument",
		{Cost: `json("a") > 1`}:             "gives bool, but must give a number",
		{Cost: `[json("a")]`}:               "must give a number",
		{Cost: `null`}:                      "must give a number",
		{Cost: `-1`}:                        "cost: `-1` is negative",
		{Cost: `0.5`}:                       "not a whole number",
		{Cost: `"many"`}:                    "not a number",
		{Cost: `1000001`}:                   "over the limit",
		{Cost: `1 / 0`}:                     "division by zero",
		{Cost: "1" + strings.Repeat(" ", maxExpressionLength)}: "exceeds limit",
	} {
		if _, err := Compile(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Compile(%.80v) = %v, want an error with %q", spec, err, want)
		}
	}
	compile(t, Spec{Cost: "1" + strings.Repeat(" ", maxExpressionLength-1)})
}

func TestExplain(t *testing.T) {
	body := `{"success":true,"code":100,"text":"` + strings.Repeat("é", 100) + "\",\"list\":[1,\n2]}"
	for spec, want := range map[Spec][]Lookup{
		{}: {{`json("success")`, "true"}},
		{Success: `json("code") == 100 || json("unread") == 1`, Cost: `json("code") + json("list.#")`}: {
			{`json("code")`, "100"}, {`json("list.#")`, "2"},
		},
		{Success: `json("text") != json("list") && header("A") == "b"`}: {
			{`json("text")`, `"` + strings.Repeat("é", 40) + "… (202 bytes)"}, {`json("list")`, "[1, 2]"}, {`header("A")`, `""`},
		},
		{Success: `json("x") > 0`}: {{`json("x")`, "null (missing)"}, {`json("x") > 0`, "error: no such overload: _>_"}},
	} {
		r, a := compile(t, spec), answer(t, compress(t, "gzip", body), "Content-Encoding: gzip")
		v, got, err := r.Explain(a, spool.NewSpace("", plenty), plenty)
		check(t, Spec{}, withheld, compress(t, "gzip", strings.Repeat("x", len(body))), "Content-Encoding: gzip") // reuses the memory
		if err != nil || v != judge(t, r, a, plenty) || !reflect.DeepEqual(got, want) {
			t.Errorf("Explain of %+v = %+v, %q, %v; want %q", spec, v, got, err, want)
		}
	}
}

func TestRuleIsSharedByGoroutines(t *testing.T) {
	r := compile(t, Spec{Success: `json("status") == "000"`, Cost: `json("results.#")`})
	var judges sync.WaitGroup
	for pages := range 8 {
		name := []coding{"gzip", "zstd"}[pages%2]
		body := `{"status":"000","results":[` + strings.Repeat("[],", pages) + `[]]}`
		a := answer(t, compress(t, name, body), "Content-Encoding: "+string(name))
		judges.Go(func() {
			for range 200 {
				if v, err := r.Judge(a, spool.NewSpace("", plenty), plenty); err != nil || v.Cost != int64(pages+1) {
					t.Errorf("%d pages = %+v, %v", pages+1, v, err)
					return
				}
			}
		})
	}
	judges.Wait()
}

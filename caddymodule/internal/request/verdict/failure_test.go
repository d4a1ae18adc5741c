package verdict

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

func TestFailureExpression(t *testing.T) {
	spec := Spec{Success: `json("pages") > 0`, Failure: `json("error") != null`}
	for body, want := range map[string]result{
		`{"pages":1}`:             charged(1),
		`{"pages":1,"error":"x"}`: charged(1),
		`{"pages":0,"error":"x"}`: free,
		`{"error":"x"}`:           free, // the success expression cannot be evaluated
		``:                        free,
		`{"pages":0}`:             withheld,
		`{}`:                      withheld,
		`a,b`:                     withheld,
	} {
		check(t, spec, want, body)
	}
	for _, c := range []struct{ failure, body, cause string }{
		{`json("error") != null`, `{"pages":0}`, "neither the success expression nor the failure expression holds"},
		{`json("error")`, `{"pages":0,"error":"x"}`, "neither"},
		{`json("error") != null`, `{}`, "the success expression cannot be evaluated"},
		{`json("code") > 0`, `{"pages":0}`, "the failure expression cannot be evaluated"},
	} {
		if v := check(t, Spec{Success: spec.Success, Failure: c.failure}, withheld, c.body); !strings.Contains(v.Cause, c.cause) {
			t.Errorf("Cause of %s on %s = %q", c.failure, c.body, v.Cause)
		}
	}
	check(t, Spec{Failure: "true", Cost: `json("n")`}, withheld, `{"success":true}`)
	check(t, Spec{Failure: `json("success") == false`}, free, `{"success":false}`)
	if !check(t, Spec{Failure: `json("success") == false`}, withheld, `{"text":"a"}`).NoSuccessMember {
		t.Error("NoSuccessMember is not set")
	}
	check(t, Spec{Failure: `header("X-Error") != ""`}, free, "out of memory", "X-Error: 1")
}

func TestAnAnswerBeyondTheLimitsIsNoFreeFailure(t *testing.T) {
	someText := Spec{Success: `json("a").exists(x, x == 0)`, Failure: "true"}
	check(t, someText, charged(1), `{"a":`+zeros(maxChildren)+`}`)
	check(t, someText, withheld, `{"a":`+zeros(maxChildren+1)+`}`)
	check(t, someText, withheld, strings.Repeat("[", MaxDepth+1))
	check(t, someText, withheld, "brotli", "Content-Encoding: br")
	check(t, someText, cutOff, compress(t, "gzip", `{"a":[0]}`)[:20], "Content-Encoding: gzip")
	check(t, Spec{Success: `json("a").all(x, json("a").all(y, x == y))`, Failure: "true"}, withheld, `{"a":`+zeros(1000)+`}`)
	if v := judge(t, compile(t, someText), answer(t, `{"a":[0]}`), 1); v.Cause != "the body is over the limit of 1 byte" {
		t.Errorf("over the size limit = %+v", v)
	}
}

func TestOnlyAFailureThatCallsStatusWithholdsAnError(t *testing.T) {
	const not422 = `status() >= 300 && status() != 422`
	for _, c := range []struct {
		failure string
		status  int
		body    string
		want    Outcome
	}{
		{not422, 200, "text", Success},
		{not422, 500, "text", NotOK},
		{not422, 422, "text", Unreadable},
		{not422, 422, "", NotOK},
		{`status() == 500 && json("error") != null`, 500, "text", Unreadable},
		{"false", 422, "text", NotOK},
	} {
		r, a := compile(t, Spec{Success: "status() > 0", Failure: c.failure}), answer(t, c.body)
		a.Status = c.status
		if v := judge(t, r, a, plenty); v.Outcome != c.want || r.JudgesErrors() != (c.failure != "false") {
			t.Errorf("%+v = %+v, JudgesErrors %t", c, v, r.JudgesErrors())
		}
	}
}

func TestLengthIsOfTheDecompressedBody(t *testing.T) {
	spec, text := Spec{Success: "true", Cost: "length()"}, strings.Repeat("a", 3000)
	check(t, spec, charged(3000), text)
	check(t, spec, charged(3000), compress(t, "gzip", text), "Content-Encoding: gzip")
	check(t, spec, withheld, "brotli", "Content-Encoding: br")
	check(t, Spec{Success: `json("ok") == true || length() > 0`}, charged(1), text)
	if !compile(t, spec).ReadsBody() {
		t.Error("ReadsBody is false")
	}
}

func TestFiles(t *testing.T) {
	r := compile(t, Spec{Success: `files("a") > 0`, Failure: `files("b") == 0`, Cost: `2 * files() + files("a")`})
	a := answer(t, "PK")
	a.Files = FileCounts{"": 3, "a": 1}
	v, lookups, err := r.Explain(a, spool.NewSpace("", plenty), plenty)
	if want := []Lookup{{`files("a")`, "1"}, {"files()", "3"}}; err != nil || v.Cost != 7 || !reflect.DeepEqual(lookups, want) {
		t.Errorf("got %+v, %q, %v", v, lookups, err)
	}
	if !slices.Equal(r.CountedFields(), []string{"a", "b", ""}) || r.ReadsBody() {
		t.Errorf("CountedFields %q, ReadsBody %t", r.CountedFields(), r.ReadsBody())
	}
	if names := compile(t, perPage).CountedFields(); names != nil {
		t.Errorf("a rule without files() counts %q", names)
	}
	check(t, Spec{Success: "true", Cost: `files("uncounted")`}, withheld, "PK")
}

func TestOr(t *testing.T) {
	handler := Spec{Success: `json("ok") == true`, Failure: `json("ok") == false`, Cost: "5"}
	fallback := compile(t, handler)
	free := compile(t, Spec{Cost: "0"})
	var none *Rule
	for got, want := range map[*Rule]Spec{
		free.Or(fallback): {Success: handler.Success, Failure: handler.Failure, Cost: "0"},
		fallback.Or(free): handler,
		none.Or(fallback): handler,
		free.Or(nil):      {Cost: "0"},
		none.Or(nil):      {},
	} {
		if got.Spec() != want {
			t.Errorf("got %+v, want %+v", got.Spec(), want)
		}
	}
	if v := judge(t, free.Or(fallback), answer(t, `{"ok":true}`), plenty); v != (Verdict{Outcome: Success}) {
		t.Errorf("got %+v", v)
	}
}

func TestSpecAsAJobStoresIt(t *testing.T) {
	for spec, want := range map[Spec]string{
		{}:                                      `{}`,
		{Success: "a", Failure: "b", Cost: "c"}: `{"success":"a","failure":"b","cost":"c"}`,
	} {
		if got, err := json.Marshal(spec); err != nil || string(got) != want {
			t.Errorf("got %s, %v", got, err)
		}
	}
}

func TestNonFiniteNumbersAreDoubles(t *testing.T) {
	const body = `{"nan": NaN, "up": Infinity, "down": -Infinity, "all": [NaN, Infinity, -Infinity, 1],
		"pages": [{"c": NaN, "n": 1}, {"c": Infinity, "n": 2}, {"c": -Infinity, "n": 3}, {"c": 0.9, "n": 4}], "last": NaN}`
	for _, success := range []string{
		`type(json("nan")) == double && math.isNaN(json("nan")) && math.isNaN(json("last")) && json("nan") != null`,
		`json("up") > 1e308 && json("down") < -1e308 && math.isInf(json("all.1"))`,
		`json("all.#") == 4 && size(json("all")) == 4 && json("all")[3] == 1 && json("all.@reverse.0") == 1`,
		`json("pages.#(c>0.5)#.n") == [2, 4] && json("pages.#(c<0)#|#") == 1 && json("pages.#(n==4).c") == 0.9`,
		`math.isNaN(json("pages.#(n==1).c")) && size(json("pages.#.c")) == 4 && math.isNaN(json("l*"))`,
		`json("pages").filter(p, math.isFinite(p.c)).size() == 1 && size(json("@values")) == 6`,
	} {
		check(t, Spec{Success: success}, charged(1), body)
	}
	check(t, Spec{Success: `json("#(n==1).t") == "NaN \"Infinity"`}, charged(1), `[{"c":NaN,"t":"NaN \"Infinity","n":1}]`)
	if _, err := compile(t, Spec{Success: `json("pages.#.n") != null || status() == 200`}).Judge(answer(t, body), spool.NewSpace("", 1), plenty); !errors.Is(err, spool.ErrFull) {
		t.Errorf("a query with no room in the spool: %v", err)
	}
	for _, cost := range []string{`json("nan")`, `json("up")`, `json("down")`, `0 * json("up")`, `math.ceil(json("nan"))`, `int(json("nan"))`, `int(json("up"))`} {
		check(t, Spec{Success: "true", Cost: cost}, withheld, body)
	}
}

package verdict

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

// allocated returns the bytes of heap that f takes, freed or not.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// ocrText returns a JSON string of about size bytes, with escapes as real text has.
func ocrText(size int) string {
	const line = `The \"Analytical Engine\" weaves algebraic patterns [note A], caf\u00e9.\n`
	return `"` + strings.Repeat(line, size/len(line)) + `"`
}

func zeros(n int) string { return "[" + strings.Repeat("0,", n-1) + "0]" }

func TestNestingLimit(t *testing.T) {
	nested := func(depth int) string {
		return `{"success":true,"x":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + `,"y":[]}`
	}
	check(t, Spec{}, charged(1), nested(MaxDepth))
	for _, body := range []string{nested(MaxDepth + 1), nested(5_000_000), strings.Repeat(`{"a":`, 2_000_000)} {
		if v := check(t, Spec{}, withheld, body); !strings.Contains(v.Cause, "nests deeper") {
			t.Errorf("Cause = %q", v.Cause)
		}
	}
	check(t, Spec{}, withheld, "[]"+strings.Repeat("[", 5_000_000))
	check(t, Spec{}, withheld, "]"+strings.Repeat("[", 5_000_000))
}

func TestLargeAnswersStayOffTheHeap(t *testing.T) {
	text := ocrText(8 << 20)
	wantNoCopy := func(spec Spec, want result, body string) {
		t.Helper()
		r, a := compile(t, spec), answer(t, body)
		var v Verdict
		if heap := allocated(func() { v = judge(t, r, a, plenty) }); heap > 2<<20 || (result{v.Outcome, v.Cost}) != want {
			t.Errorf("%+v = %+v with %d bytes of heap, want %v", spec, v, heap, want)
		}
	}
	for spec, shapes := range sampleRules {
		for shape, want := range shapes {
			if want.outcome == Success && strings.Contains(shape, "TEXT") {
				body := strings.ReplaceAll(strings.Replace(shape, "TEXT", text, 1), "TEXT", `"x"`)
				wantNoCopy(spec, want, body)
			}
		}
	}
	wantNoCopy(Spec{}, charged(1), `{`+text+`:`+text+`,"success":true}`)
	wantNoCopy(Spec{}, charged(1), `{"text":`+text+`,"confidence":NaN,"success":true}`)
	wantNoCopy(Spec{Success: "true", Cost: `json("#(c>0)#.c|#")`}, charged(1), `[{"c":NaN,"t":`+text+`},{"c":Infinity}]`)
	wantNoCopy(Spec{Success: `length() > 0`}, charged(1), text)
	wantNoCopy(Spec{Success: `size(json("x")) > 0 && json("x") != "" && type(json("x")) == string`}, charged(1), `{"x":`+text+`}`)
	wantNoCopy(Spec{Success: `size(json("@this")) == 1`}, charged(1), `{`+text+`:1}`)
	wantNoCopy(Spec{Success: `size(json("@this")) == json("#")`}, charged(1), zeros(2_000_000))
	wantNoCopy(Spec{Success: `json("0") > 0`}, withheld, "["+strings.Repeat("1", 8<<20)+"]")
}

func TestWhatAnExpressionCanLookInto(t *testing.T) {
	str := func(size int) string { return `"` + strings.Repeat("a", size-2) + `"` }
	object := func(members int) string {
		var b strings.Builder
		for i := range members {
			fmt.Fprintf(&b, `,"%d":0`, i)
		}
		return "{" + b.String()[1:] + "}"
	}
	for _, c := range []struct {
		success, atLimit, pastLimit string
		size                        int
	}{
		{`json("@this").matches("^(a|a rather long pattern)+$")`, str(maxScalar), str(maxScalar + 1), maxScalar - 1},
		{`size(json("@this").filter(n, n == 0)) > 0`, zeros(maxChildren), zeros(maxChildren + 1), maxChildren + 1},
		{`0 in json("@this")`, zeros(maxChildren), zeros(maxChildren + 1), maxChildren + 1},
		{`json("@this")["7"] == 0`, object(maxChildren), object(maxChildren + 1), maxChildren + 1},
	} {
		check(t, Spec{Success: c.success}, charged(1), c.atLimit)
		if v := check(t, Spec{Success: c.success}, withheld, c.pastLimit); !strings.Contains(v.Cause, "oversized") {
			t.Errorf("Cause = %q", v.Cause)
		}
		check(t, Spec{Success: fmt.Sprintf(`size(json("@this")) == %d`, c.size)}, charged(1), c.pastLimit)
	}
}

func TestEvaluationIsBounded(t *testing.T) {
	body := `{"a":` + zeros(1000) + `,"b":[` + zeros(200_000) + `],"text":` + ocrText(maxScalar/2) + `}`
	for _, success := range []string{
		`json("a").all(x, json("a").all(y, json("a").all(z, x == z)))`,
		`json("a").all(x, size(json("b")[0]) > 0)`,
		`json("a").all(x, size(json("text")) > 0) || header("A") == ""`,
	} {
		if v := check(t, Spec{Success: success}, withheld, body); !strings.Contains(v.Cause, "too many steps") {
			t.Errorf("Cause of %s = %q", success, v.Cause)
		}
	}
}

func BenchmarkJudge(b *testing.B) {
	marker := func(size int) string {
		return `{"output":` + ocrText(size) + `,"metadata":{"page_stats":[{},{}]},"success":true}`
	}
	run := func(name string, spec Spec, size int, a Answer) {
		b.Run(fmt.Sprintf("%s/%dKiB", name, size>>10), func(b *testing.B) {
			r, space := compile(b, spec), spool.NewSpace(b.TempDir(), plenty)
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				if v, err := r.Judge(a, space, plenty); err != nil || v.Outcome != Success {
					b.Fatal(v, err)
				}
			}
		})
	}
	for _, size := range []int{2 << 10, 1 << 20, 100 << 20} {
		body := marker(size)
		plain := answer(b, body)
		run("default", Spec{}, size, plain)
		run("expression", perPage, size, plain)
		run("gzip", Spec{}, size, answer(b, compress(b, "gzip", body), "Content-Encoding: gzip"))
	}
}

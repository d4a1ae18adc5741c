package verdict

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

const successBody = `{"text":"` + secret + `","success":true}`

var codings = []coding{"gzip", "deflate", "zstd"}

func compress(t testing.TB, name coding, body string, options ...zstd.EOption) string {
	t.Helper()
	var out bytes.Buffer
	var w io.WriteCloser
	var err error
	switch name {
	case "gzip":
		w = gzip.NewWriter(&out)
	case "deflate":
		w = zlib.NewWriter(&out)
	case "bare deflate":
		w, err = flate.NewWriter(&out, flate.BestSpeed)
	case "zstd":
		w, err = zstd.NewWriter(&out, append(options, zstd.WithZeroFrames(true))...)
	}
	if err != nil {
		t.Fatal(err)
	}
	_, err = io.WriteString(w, body)
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestCompressedAnswersAreJudgedByContent(t *testing.T) {
	for _, name := range codings {
		field := "Content-Encoding: " + string(name)
		whole := compress(t, name, successBody)
		check(t, Spec{}, charged(1), whole, field)
		check(t, Spec{}, free, compress(t, name, `{"success":false}`), field)
		check(t, Spec{}, free, compress(t, name, ""), field)
		check(t, Spec{}, withheld, compress(t, name, "a,b"), field)
		check(t, Spec{}, cutOff, successBody, field)
		for n := 1; n < len(whole); n++ {
			check(t, Spec{}, cutOff, whole[:n], field)
		}
		corrupt := []byte(whole)
		corrupt[len(corrupt)-1] ^= 1
		check(t, Spec{Success: `json("success") == true || header("A") == ""`}, cutOff, string(corrupt), field)
		check(t, Spec{}, charged(1), whole, field)
	}
}

func TestCodingNames(t *testing.T) {
	zipped := compress(t, "gzip", successBody)
	check(t, Spec{}, charged(1), zipped, "Content-Encoding: GZip")
	check(t, Spec{}, charged(1), zipped, "Content-Encoding: x-gzip")
	check(t, Spec{}, charged(1), compress(t, "gzip", successBody[:9])+compress(t, "gzip", successBody[9:]), "Content-Encoding: gzip")
	check(t, Spec{}, charged(1), compress(t, "bare deflate", successBody), "Content-Encoding: deflate")
	check(t, Spec{}, charged(1), successBody, "Content-Encoding: identity")
	check(t, Spec{}, withheld, zipped)
	check(t, Spec{}, withheld, compress(t, "gzip", zipped), "Content-Encoding: gzip", "Content-Encoding: gzip")
	if v := check(t, Spec{}, withheld, successBody, "Content-Encoding: br"); !strings.Contains(v.Cause, `"br"`) {
		t.Errorf("Cause = %q", v.Cause)
	}
}

func TestSizeLimitCountsDecompressedBytes(t *testing.T) {
	body := successBody + strings.Repeat(" ", 1000)
	answers := []Answer{answer(t, body)}
	for _, name := range codings {
		answers = append(answers, answer(t, compress(t, name, body), "Content-Encoding: "+string(name)))
	}
	for _, a := range answers {
		for maxSize, want := range map[int]Outcome{len(body): Success, len(body) - 1: Unreadable} {
			if v := judge(t, compile(t, Spec{}), a, int64(maxSize)); v.Outcome != want {
				t.Errorf("%v within %d bytes = %+v", a.Header, maxSize, v)
			}
		}
	}
}

func TestBombsStopAtTheLimit(t *testing.T) {
	// Both formats allow streams end to end, which makes 4 GiB cheap to build.
	for _, name := range []coding{"gzip", "zstd"} {
		bomb := strings.Repeat(compress(t, name, strings.Repeat(" ", 16<<20)), 256)
		r, a := compile(t, Spec{}), answer(t, bomb, "Content-Encoding: "+string(name))
		var v Verdict
		if heap := allocated(func() { v = judge(t, r, a, 24<<20) }); heap > 20<<20 {
			t.Errorf("the %s bomb took %d bytes of heap", name, heap)
		}
		if v.Outcome != Unreadable || !strings.Contains(v.Cause, "decompresses to more than") {
			t.Errorf("the %s bomb = %+v", name, v)
		}
	}
}

func TestZstdWindowIsBounded(t *testing.T) {
	body := successBody + strings.Repeat(" ", 1<<20)
	frame := []byte(compress(t, "zstd", body, zstd.WithWindowSize(maxZstdWindow)))
	check(t, Spec{}, charged(1), string(frame), "Content-Encoding: zstd")
	const windowDescriptor = 5
	for _, larger := range []byte{frame[windowDescriptor] + 1, 0xff} {
		frame[windowDescriptor] = larger
		if v := check(t, Spec{}, withheld, string(frame), "Content-Encoding: zstd"); !strings.Contains(v.Cause, "window") {
			t.Errorf("Cause = %q", v.Cause)
		}
	}
}

func TestFullSpoolIsAnErrorAndNoVerdict(t *testing.T) {
	for _, name := range codings {
		for _, spec := range []Spec{{}, perPage} {
			a := answer(t, compress(t, name, successBody), "Content-Encoding: "+string(name))
			v, err := compile(t, spec).Judge(a, spool.NewSpace("", 10), plenty)
			if !errors.Is(err, spool.ErrFull) || v != (Verdict{}) {
				t.Errorf("%s = %+v, %v", name, v, err)
			}
		}
	}
}

func TestAcceptEncoding(t *testing.T) {
	for client, want := range map[string]string{
		"":                               "identity",
		"br":                             "identity",
		"*":                              "identity",
		"gzip, deflate, br, zstd":        "gzip, deflate, zstd",
		"br\nGZIP ; Q=0.5,,":             "gzip;q=0.5",
		"gzip;q=0, zstd":                 "zstd",
		"gzip;q=0.000, gzip":             "identity",
		"br, identity;q=0":               "identity",
		"identity, gzip;q=0.1":           "identity, gzip;q=0.1",
		"gzip;q=1;br, deflate;br":        "identity",
		strings.Repeat("gzip,", 100_000): "gzip",
	} {
		if got := AcceptEncoding(strings.Split(client, "\n")); got != want {
			t.Errorf("AcceptEncoding(%.40q) = %q, want %q", client, got, want)
		}
	}
	if got := AcceptEncoding(nil); got != "identity" {
		t.Errorf("AcceptEncoding(nil) = %q", got)
	}
}

package ops

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func TestCheckRuleJudgesSavedAnswersWithoutANode(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, site(t))
	const marker = `{"metadata": {"page_stats": [{}, {}, {}]}, "success": true}`
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write([]byte(marker))
	rig.Must(t, errors.Join(err, w.Close()))
	good, bad, text := write(t, n, marker), write(t, n, `{"success": false}`), write(t, n, "a,b\n")

	for _, c := range []struct{ args, want []string }{
		{[]string{"--preset", "marker", good, bad}, []string{good + ": success, cost 3, delivered", `json("success") = true`, bad + ": failure, cost 0"}},
		{[]string{"--preset", "marker", write(t, n, zipped.String())}, []string{"success, cost 3"}},
		{[]string{write(t, n, zipped.String()[:30])}, []string{"cost 0, withheld with 502"}},
		{[]string{text}, []string{"unreadable, cost 0, withheld with 502", "cause:"}},
		{[]string{write(t, n, `{"code": 100}`)}, []string{"failure", "needs --preset or --success"}},
		{[]string{good, "--status", "500"}, []string{"cost 0, delivered"}},
		{[]string{text, "--success", "true", "--cost", `header("X-Pages")`, "-H", "x-pages: 7"}, []string{"success, cost 7"}},
	} {
		got := invoke(n, append([]string{"check-rule"}, c.args...)...)
		rig.Equal(t, "a failure or a complaint", got.failed || got.stderr != "", false)
		rig.Contains(t, strings.Join(c.args, " "), got.stdout, c.want...)
	}
	var verdicts []struct {
		Verdict string
		Cost    int
	}
	rig.Must(t, json.Unmarshal([]byte(invoke(n, "check-rule", "--json", "--preset", "marker", good, bad).stdout), &verdicts))
	if len(verdicts) != 2 || verdicts[0].Cost != 3 || verdicts[1].Verdict != "failure" {
		t.Errorf("the verdicts are %+v", verdicts)
	}

	invoke(n, "check-rule", "--preset", "marker").refused(t, "FILE…")
	invoke(n, "check-rule", "--preset", "maker", good).refused(t, "maker", "tika")
	invoke(n, "check-rule", "--success", "json(", good).refused(t, "success")
	invoke(n, "check-rule", good, "absent.json").refused(t, "absent.json")
	invoke(n, "check-rule", good, "--status", "2000").refused(t, "--status")
	invoke(n, "check-rule", good, "--header", "X-Pages").refused(t, "Name: value")
}

func TestCheckRulePicksTheRouteByItsPath(t *testing.T) {
	t.Parallel()
	config := site(t)
	config.Handler = "preset marker /m\nmeter /tables {\ncost 4*files()\n}\nmeter PUT /ocr {\ncost 2\n}"
	n := rig.NewNode(t, config)
	good := write(t, n, `{"metadata": {"page_stats": [{}, {}, {}]}, "success": true}`)
	for want, args := range map[string][]string{
		"success, cost 3": {"--preset", "marker", "--path", "/marker/upload"},
		"success, cost 8": {"--config", n.Caddyfile(), "--path", "/tables/", "--files", "2"},
		"success, cost 2": {"--config", n.Caddyfile(), "--path", "/ocr"},
		"unreadable":      {"--success", "false", "--failure", "false"},
	} {
		rig.Contains(t, strings.Join(args, " "), invoke(n, append([]string{"check-rule", good}, args...)...).stdout, want)
	}
	invoke(n, "check-rule", good, "--config", n.Caddyfile(), "--path", "POST /ocr").refused(t, "unlisted", "404")
	invoke(n, "check-rule", good, "--config", n.Caddyfile(), "--path", "/m/docs").refused(t, "never charged")
	invoke(n, "check-rule", good, "--preset", "marker", "--path", "/marker//upload").refused(t, "400")
	invoke(n, "check-rule", good, "--preset", "marker", "--path", "upload").refused(t, "--path")
	invoke(n, "check-rule", good, "--config", n.Caddyfile(), "--cost", "2").refused(t, "leave out")
}

func TestPresetsAreListedAndPrinted(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, site(t))
	rig.Contains(t, "the list", invoke(n, "preset").stdout, "marker", "marker_server")
	rig.Contains(t, "the lines", invoke(n, "preset", "marker").stdout, "\nmeter POST /marker/upload\n", "\n\tplain_names\n", "\nunlisted refuse\n")
	invoke(n, "preset", "maker").refused(t, "maker", "marker")
	invoke(n, "preset", "../presets/marker").refused(t, "unknown preset")
}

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

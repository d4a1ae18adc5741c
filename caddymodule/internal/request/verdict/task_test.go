package verdict

import (
	"net/http"
	"strings"
	"testing"
)

func stepRule(t *testing.T, spec TaskSpec, step Step, result Spec) *Rule {
	t.Helper()
	task, err := CompileTask(spec)
	if err != nil {
		t.Fatal(err)
	}
	return task.Rule(step, compile(t, result))
}

func TestATasksIDIsReadFromItsSubmission(t *testing.T) {
	const fromJSON, fromURL = `json("id")`, `header("Location").split("/")[2]`
	for _, c := range []struct{ expression, body, field, want string }{
		{fromJSON, `{"id": "a-7"}`, "", "a-7"},
		{fromJSON, `{"id": "\u0061:7"}`, "", "a:7"},
		{fromJSON, `{"id": 0}`, "", "0"},
		{fromJSON, `{"id": 7.0}`, "", "7"},
		{fromJSON, `{"id": 9007199254740993}`, "", "9007199254740993"},
		{`header("X-Task")`, "", "X-Task: 7", "7"},
		{fromURL, "accepted", "Location: /tasks/a7", "a7"},
		{`header("X-Task")`, "", "X-Task: " + strings.Repeat("7", 256), strings.Repeat("7", 256)},
		{`header("X-Task")`, "", "X-Task: _.~:@=+,!$*()|-", "_.~:@=+,!$*()|-"},

		{fromURL, "", "", ""},
		{`header("X-Task")`, "", "", ""},
		{fromJSON, "", "", ""},
		{fromJSON, secret, "", ""},
		{fromJSON, `{}`, "", ""},
		{fromJSON, `{"id": ""}`, "", ""},
		{fromJSON, `{"id": true}`, "", ""},
		{fromJSON, `{"id": 7.5}`, "", ""},
		{fromJSON, `{"id": 99999999999999999999}`, "", ""},
		{fromJSON, `{"id": ["7"]}`, "", ""},
		{fromJSON, `{"id": ".."}`, "", ""},
		{fromJSON, `{"id": "7\n"}`, "", ""},
		{fromJSON, `{"id": "%37"}`, "", ""},
		{fromJSON, `{"id": "7;8"}`, "", ""},
		{fromJSON, `{"id": "` + secret + `/7"}`, "", ""},
		{fromJSON, `{"id": "` + strings.Repeat("7", 257) + `"}`, "", ""},
	} {
		want := Started
		if c.want == "" {
			want = Unreadable
		}
		v := judge(t, stepRule(t, TaskSpec{ID: c.expression}, Submission, Spec{}), answer(t, c.body, c.field), plenty)
		if v.Outcome != want || v.TaskID != c.want {
			t.Errorf("%s of %.40q %q: got %+v, want %v with the id %q", c.expression, c.body, c.field, v, want, c.want)
		}
	}
}

func TestEachStepOfATaskHasItsOwnVerdict(t *testing.T) {
	spec := TaskSpec{ID: `json("id")`, Failed: `status() == 410 || json("state") == "failed"`, Pending: `json("state") == "running"`}
	price := Spec{Success: `header("Content-Type") == "text/plain" || json("text") != null`, Failure: `status() == 404 || json("error") != null`, Cost: "3"}
	pending, notOK := result{outcome: Pending}, result{outcome: NotOK}
	for _, c := range []struct {
		step        Step
		status      int
		body, field string
		want        result
	}{
		{Submission, http.StatusBadRequest, `{"id": 7}`, "", notOK},

		{Status, http.StatusOK, `{"state": "running"}`, "", pending},
		{Status, http.StatusOK, "running", "Content-Type: text/plain", pending},
		{Status, http.StatusOK, "", "", pending},
		{Status, http.StatusOK, `{"state": "failed"}`, "", free},
		{Status, http.StatusGone, "", "", free},
		{Status, http.StatusInternalServerError, "oops", "", notOK},
		{Status, http.StatusOK, "\x1f\x8b", "Content-Encoding: gzip", cutOff},

		{Result, http.StatusOK, `{"text": "a"}`, "", charged(3)},
		{Result, http.StatusOK, "a", "Content-Type: text/plain", charged(3)},
		{Result, http.StatusOK, `{"state": "running"}`, "", pending},
		{Result, http.StatusAccepted, "", "", pending},
		{Result, http.StatusAccepted, compress(t, "gzip", ""), "Content-Encoding: gzip", pending},
		{Result, http.StatusOK, `{"error": "no"}`, "", free},
		{Result, http.StatusOK, `{"state": "failed"}`, "", withheld},
		{Result, http.StatusNotFound, `{}`, "", notOK},
		{Result, http.StatusInternalServerError, `{"text": "a"}`, "", withheld},

		{Status | Result, http.StatusOK, `{"state": "failed"}`, "", free},
		{Status | Result, http.StatusOK, `{"state": "running"}`, "", pending},
		{Status | Result, http.StatusOK, `{"state": "done", "text": "a"}`, "", charged(3)},
	} {
		a := answer(t, c.body, c.field)
		a.Status = c.status
		v := judge(t, stepRule(t, spec, c.step, price), a, plenty)
		if got := (result{v.Outcome, v.Cost}); got != c.want {
			t.Errorf("step %d, %d %q: got %+v, want %+v", c.step, c.status, c.body, got, c.want)
		}
	}
}

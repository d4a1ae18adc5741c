package presets

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// taskAPI is a preset's paths for the task that its backend calls 7.
type taskAPI struct {
	submitSuffix   string // after the route of the same work without a task
	accepted       content
	status, result string
}

// asTasks turns each exchange into a task, whose result must be judged the same way.
func (api taskAPI) asTasks(exchanges []exchange) (list []exchange) {
	for _, e := range exchanges {
		again := e.want
		again.scans = 0
		list = append(list,
			exchange{name: e.name, route: e.route + api.submitSuffix, request: e.request, answer: api.accepted, want: free},
			exchange{name: e.name, route: api.status, answer: api.accepted, want: free},
			exchange{name: e.name, route: api.result, status: e.status, answer: e.answer, want: e.want},
			exchange{name: e.name + ", again", route: api.result, status: e.status, answer: e.answer, want: again},
		)
	}
	return list
}

var (
	doclingAPI = taskAPI{"/async", jsonOf(`{"task_id":"7","task_type":"convert","task_status":"pending","task_position":1}`), "GET /v1/status/poll/7", "GET /v1/result/7"}
	mineruAPI  = taskAPI{"", jsonOf(`{"task_id":"7","status":"pending","file_names":[TEXT],"error":null}`), "GET /tasks/7", "GET /tasks/7/result"}

	doclingTaskFailure = jsonOf(`{"kind":"TaskFailureResult","failure":{"message":TEXT}}`)
)

func doclingTasks() []exchange {
	return slices.Concat(
		doclingAPI.asTasks(slices.Concat(doclingConversions(), doclingChunks(), []exchange{
			{name: "a failed task", route: "POST /v1/convert/file", request: doclingTwoFiles, answer: doclingTaskFailure, want: free},
		})),
		unlistedRoutes("GET /v1/status/poll/8", "GET /v1/result/8", "GET /v1/status/ws/7"),
	)
}

func mineruTasks() []exchange {
	return slices.Concat(
		mineruAPI.asTasks(on("POST /tasks", formOf(pdf("files"), pdf("files")), []exchange{
			{name: "two files", answer: jsonOf(`{"version":"3.4.4","results":{"a":{"md_content":TEXT},"b":{"md_content":TEXT}}}`), want: charged(2)},
			{name: "two files as a zip", answer: zipFile, want: charged(2)},
			{name: "not ready", status: 202, answer: mineruAPI.accepted, want: free},
			{name: "unknown shape", answer: unknownShape, want: withheld},
		})),
		unlistedRoutes("GET /tasks/8", "GET /tasks/8/result", "GET /tasks"),
	)
}

func TestAPresetsTaskKeepsItsHoldUntilItFails(t *testing.T) {
	s := startSite(t, map[string]string{"docling": "preset docling", "mineru": "preset mineru"})
	mineruFailed := jsonOf(`{"task_id":"7","status":"failed","error":TEXT}`)
	for _, c := range []struct {
		preset string
		answer exchange
		held   int64
	}{
		{"docling", exchange{route: doclingAPI.status, answer: jsonOf(`{"task_id":"7","task_status":"success"}`)}, 1},
		{"docling", exchange{route: doclingAPI.result, status: 404, answer: jsonOf(`{"detail":"Task result not found."}`)}, 1},
		{"docling", exchange{route: doclingAPI.status, answer: jsonOf(`{"task_id":"7","task_status":"failure"}`)}, 0},
		{"docling", exchange{route: doclingAPI.result, answer: doclingTaskFailure}, 0},
		{"mineru", exchange{route: mineruAPI.result, status: 202, answer: mineruAPI.accepted}, 1},
		{"mineru", exchange{route: mineruAPI.status, answer: mineruFailed}, 0},
		{"mineru", exchange{route: mineruAPI.result, status: 409, answer: mineruFailed}, 0},
	} {
		submission := exchange{route: "POST /tasks", request: doclingTwoFiles, answer: mineruAPI.accepted, want: free}
		if c.preset == "docling" {
			submission.route, submission.answer = "POST /v1/convert/file/async", doclingAPI.accepted
		}
		s.run(t, c.preset, "", submission)
		c.answer.want = free
		s.run(t, c.preset, "", c.answer)
		rig.Equal(t, fmt.Sprint("the scans held after ", c.answer), s.node.Get(s.key, "/v1/quota").JSON("data.in_flight").Int(), c.held)
	}
}

func TestAnOperatorsLinesChangeAPresetsTasks(t *testing.T) {
	s := startSite(t, map[string]string{
		"flat-price": "preset docling\ncost 5",
		"wide-lines": "preset docling\nfree GET /v1/*\nmeter POST /v1/*",
		"own-block":  "preset docling\ntrack /v1/convert/file/async {\nid `json(\"task_id\")`\nstatus /v1/status/poll/{id}\nresult /v1/result/{id}\ncost `3 * files()`\n}",
	})
	for handler, cost := range map[string]int64{"flat-price": 5, "wide-lines": 2, "own-block": 6} {
		zipped := each(exchange{name: handler, request: doclingTwoFiles, answer: zipFile, want: charged(cost)}, "POST /v1/convert/file", "POST /v1/chunk/hybrid/file")
		for _, e := range slices.Concat(doclingAPI.asTasks(zipped), unlistedRoutes("GET /v1/result/8")) {
			s.run(t, handler, "", e)
		}
	}
}

func TestCheckRuleJudgesEachStepOfATask(t *testing.T) {
	for _, c := range []struct {
		route  string
		status int
		answer content
		want   string
	}{
		{"/tasks", http.StatusAccepted, mineruAPI.accepted, "started, cost 0, delivered\n  task: 7\n"},
		{"/tasks", http.StatusAccepted, unknownShape, "withheld with 502\n  cause: the task's id is missing"},
		{mineruAPI.status, http.StatusOK, mineruAPI.accepted, "pending, cost 0, delivered"},
		{"/tasks/{id}", http.StatusOK, jsonOf(`{"status":"failed"}`), "failure, cost 0, delivered"},
		{mineruAPI.result, http.StatusOK, zipFile, "success, cost 4"},
	} {
		file := filepath.Join(t.TempDir(), "answer")
		rig.Must(t, os.WriteFile(file, []byte(c.answer.body), 0o600))
		output, err := exec.Command(rig.Caddy(t), "scanmeter", "check-rule", file, "--preset", "mineru", "--path", c.route,
			"--status", fmt.Sprint(c.status), "--files", "4", "--header", "Content-Type: "+c.answer.mediaType).Output()
		rig.Must(t, err)
		rig.Contains(t, c.route, string(output), c.want)
	}
}

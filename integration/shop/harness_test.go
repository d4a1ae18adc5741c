package shop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// Every token starts with tokenStart, which must reach no log.
const (
	tokenStart = "hushhush"
	writeToken = tokenStart + "-writes-0123456789abcdef"
	readToken  = tokenStart + "-reads-0123456789abcdefg"
)

const (
	plans = `
		plan starter {
			rate 1000
			scans 10
			overage 5
		}
		plan trial {
			scans 3 once
		}
		plan open`
	api = `
		scanmeter_api {
			token shop write {env.SHOP_TOKEN}
			token reports read ` + readToken + `
		}
`
)

func TestMain(m *testing.M) { rig.Main(m, 4) }

// site has the API beside a metered backend. The commands' token is the write token.
func site(t *testing.T) rig.Config {
	return rig.Config{
		App:  plans,
		Site: api + "scanmeter {\ncost `json(\"pages\")`\ncapacity 4\n}\nreverse_proxy " + rig.NewBackend(t).Address,
		Env:  []string{"SHOP_TOKEN=" + writeToken, "SCANMETER_TOKEN=" + writeToken},
	}
}

// call posts to a route, and ends the test unless the answer has the status.
func call(t *testing.T, n *rig.Node, status int, token, route, body string) *rig.Response {
	t.Helper()
	answer := n.Do(rig.Request{Key: token, Path: "/scanmeter/" + route, Body: []byte(body)})
	if answer.Status != status {
		t.Fatalf("%s %.200s: got %d %s, want %d", route, body, answer.Status, answer.Body, status)
	}
	return answer
}

// logged returns the API's lines in the node's log, each as its message and the values of its fields.
func logged(n *rig.Node) (lines []string) {
	for line := range strings.Lines(n.Log()) {
		if gjson.Get(line, "logger").String() != "http.handlers.scanmeter_api" {
			continue
		}
		var values []string
		for _, value := range gjson.Get(line, "[token,route,status,account,id,client_ip]").Array() {
			values = append(values, value.String())
		}
		lines = append(lines, fmt.Sprintf("%s: %s", gjson.Get(line, "msg"), strings.Join(values, " ")))
	}
	return lines
}

// importFile has count new accounts.
func importFile(prefix string, count int) string {
	var file strings.Builder
	file.WriteString("account,plan\n")
	for i := range count {
		fmt.Fprintf(&file, "%s%d,starter\n", prefix, i)
	}
	return file.String()
}

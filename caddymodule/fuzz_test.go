package caddymodule

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

func FuzzAnAcceptedSizeOrDurationIsPositiveAndAsItWasWritten(f *testing.F) {
	for _, seed := range []string{"20MB", "512 mib", "1.5GiB", "1,5MB", "0.1B", "3EiB", "400d", "1.5d", "-1s", "106752d", "010"} {
		f.Add(seed)
	}
	simple := regexp.MustCompile(`^(\d{1,5})(MB|MiB|d)$`)
	units := map[string]int64{"MB": 1e6, "MiB": 1 << 20, "d": int64(24 * time.Hour)}
	f.Fuzz(func(t *testing.T, text string) {
		var size int64
		var duration caddy.Duration
		isSize, isDuration := parseSize(text, &size) == nil, parseDuration(text, &duration, 1) == nil
		if isSize != (size > 0) || isDuration != (duration > 0) || 4*size < 0 {
			t.Errorf("%q is read as %d bytes and %d ns", text, size, duration)
		}
		if parts := simple.FindStringSubmatch(text); parts != nil {
			count, _ := strconv.ParseInt(parts[1], 10, 64)
			if got := size + int64(duration); got != count*units[parts[2]] {
				t.Errorf("%q is read as %d", text, got)
			}
		}
	})
}

// readsTheMachine matches what makes adapting read a file or a variable.
var readsTheMachine = regexp.MustCompile(`import|\{\$`)

// The blocks are only adapted. Nothing is provisioned or started.
func FuzzOurBlocksAdaptToJSONOrAreRefusedWithTheirLine(f *testing.F) {
	presets, _ := filepath.Glob("internal/request/route/presets/*.caddyfile")
	for _, path := range presets {
		lines, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add("plan a", string(lines))
	}
	f.Add("plan a {\nrate 5 2s\nscans 9 once\nalert 80% credits<5\nweight 2\n}\nretention 400d 4GiB", "jobs /edits\ncapacity 4 gpu\nreplay 30d")
	f.Add("plan a\nnats nats://a.example {\nreplicas 3\n}\nexport stripe {\nkey sk_1\nevent_name scans\n}", "key_header X-Key\nendpoint quota off")
	f.Fuzz(func(t *testing.T, app, handler string) {
		both := app + "\n" + handler
		if readsTheMachine.MatchString(both) || !staysInItsBlock(app) || !staysInItsBlock(handler) {
			return
		}
		adapted, err := adaptCaddyfile("{\nscanmeter {\n" + app + "\n}\n}\n:8080 {\nscanmeter {\n" + handler + "\n}\n}\n")
		if err == nil && !json.Valid(adapted) || err != nil && !strings.Contains(err.Error(), "site.caddyfile:") {
			t.Errorf("%q gives %s: %v", both, adapted, err)
		}
	})
}

// staysInItsBlock reports whether Caddy reads some lines, and finds each of their blocks closed and no other.
func staysInItsBlock(lines string) bool {
	tokens, err := caddyfile.Tokenize([]byte(lines+"\nend"), "")
	if err != nil || len(tokens) == 0 || tokens[len(tokens)-1].Text != "end" {
		return false
	}
	open := 0
	for _, token := range tokens {
		open += map[string]int{"{": 1, "}": -1}[token.Text]
		if open < 0 {
			return false
		}
	}
	return open == 0
}

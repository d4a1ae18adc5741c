//go:build e2e

package web

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	command := exec.Command("promtool", args...)
	command.Stdin = strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, output)
	}
}

func TestE2EEveryAlertRuleFiresWhenItShould(t *testing.T) {
	t.Parallel()
	const cases = "testdata/alerts.test.yml"
	promtool(t, "", "check", "rules", "--lint-fatal", filepath.Join(rig.Root(), "docs", "alerts.rules.yml"))
	promtool(t, "", "test", "rules", cases)
	tested, err := os.ReadFile(cases)
	rig.Must(t, err)
	for _, rule := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(doc(t, "alerts.rules.yml"), -1) {
		rig.Contains(t, cases, string(tested), rule[1])
		rig.Contains(t, "troubleshooting.md", doc(t, "troubleshooting.md"), rule[1])
	}
}

func TestE2EMetricsFollowPrometheusConventions(t *testing.T) {
	t.Parallel()
	n, _ := startSite(t, plans, "")
	n.Post(n.Account("acme", "starter"), "/extract")
	ours := regexp.MustCompile(`(?m)^(# \w+ )?scanmeter_.*\n`).FindAllString(scrape(t, n), -1)
	rig.Contains(t, "the metrics", strings.Join(ours, ""), "scanmeter_scans_total")
	promtool(t, strings.Join(ours, ""), "check", "metrics")
}

package pages

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestThePagesHaveWordsForEveryReasonOfAReceipt(t *testing.T) {
	source, err := os.ReadFile("../../core/quota/result.go")
	reasons := regexp.MustCompile(`Reason = ("\w+")`).FindAllSubmatch(source, -1)
	if err != nil || len(reasons) == 0 {
		t.Fatalf("the ledger's reasons were not found: %v", err)
	}
	script := join("account/receipts.js")
	for _, reason := range reasons {
		if !strings.Contains(script, "["+string(reason[1])+", ") {
			t.Errorf("a customer would be shown the code %s", reason[1])
		}
	}
}

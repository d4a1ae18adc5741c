package export

import (
	"net/http"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func FuzzNoAnswerOfStripeShowsTheKeyOrListsAnItemThatMayHaveArrived(f *testing.F) {
	const key = "rk_test_hush"
	f.Add(uint16(200), []byte(`{"object":"billing.meter_event"}`))
	f.Add(uint16(200), []byte("<html>"))
	f.Add(uint16(400), []byte(`{"error":{"type":"invalid_request_error","message":"no customer for x`+key+`"}}`))
	f.Add(uint16(500), []byte(`{"error":{"type":"invalid_request_error","code":"duplicate_meter_event","message":"m"}}`))
	stripe, err := NewStripe(StripeOptions{Key: key, EventName: "scans"})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, status uint16, body []byte) {
		a := answer{status: int(status), header: http.Header{}, body: body}
		a.Fate = fateOf(a.status)
		got := stripe.judge(a)
		inDoubt := a.Fate == quota.MayHaveArrived && a.status != http.StatusConflict
		if strings.Contains(got.Failure, key) || got.List != "" && got.Fate != quota.NotArrived || inDoubt && got.Fate != quota.MayHaveArrived {
			t.Errorf("%d with %q gives %+v", status, body, got)
		}
	})
}

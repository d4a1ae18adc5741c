package summary

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestDownloadsAreBoundedForAnAccountAndForTheNode(t *testing.T) {
	var d downloads
	expect := func(account quota.AccountID, want error) {
		t.Helper()
		if err := d.begin(account); !errors.Is(err, want) {
			t.Errorf("a download of %s: got %v, want %v", account, err, want)
		}
	}
	expect("acme", nil)
	expect("acme", ErrBusy)
	for i := range MaxDownloads - 1 {
		expect(quota.AccountID(fmt.Sprint(i)), nil)
	}
	expect("one too many", ErrBusy)
	expect(allAccounts, nil)
	expect(allAccounts, ErrBusy)
	d.end("acme")
	expect("acme", nil)
	expect("one too many", ErrBusy)
}

func TestAPartOfAFileIsNeverTakenForTheWhole(t *testing.T) {
	failure := errors.New("the events do not add up")
	for _, c := range []struct {
		size int
		ends error
		want string
	}{
		{3 * heldBack, nil, "whole"},
		{heldBack, failure, "refused"},
		{heldBack + 1, failure, "broken"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			err := sendFile(w, "usage.csv", func(file io.Writer) error {
				rows := [][]string{{strings.Repeat("a", 99)}, {strings.Repeat("a", c.size-101)}}
				return errors.Join(csv.NewWriter(file).WriteAll(rows), c.ends)
			})
			if err != nil {
				http.Error(w, err.Error(), http.StatusConflict)
			}
		}))
		answer, err := server.Client().Get(server.URL)
		if err != nil {
			t.Fatal(err)
		}
		body, err := io.ReadAll(answer.Body)
		got := "a part"
		switch {
		case err != nil:
			got = "broken"
		case answer.StatusCode == http.StatusConflict:
			got = "refused"
		case len(body) == c.size:
			got = "whole"
		}
		if got != c.want {
			t.Errorf("%d bytes that end in %v: the file is %s, want %s", c.size, c.ends, got, c.want)
		}
		_ = answer.Body.Close()
		server.Close()
	}
}

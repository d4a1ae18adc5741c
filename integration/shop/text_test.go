package shop

import (
	"testing"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// Decoded as encoding/json would, Müller and Möller in Latin-1 are one account.
func TestNamesThatAreNotUnicodeAreRefusedAndNotMerged(t *testing.T) {
	t.Parallel()
	n := rig.Start(t, site(t))
	create := func(status int, id string) *rig.Response {
		return call(t, n, status, writeToken, "account/create", `{"plan": "starter", "account": "`+id+`"}`)
	}
	for _, id := range []string{"M\xfcller", "M\xf6ller", `M\udcfcller`} {
		rig.Contains(t, id, create(400, id).JSON("error").String(), "UTF-8")
	}
	rig.Equal(t, "an id with escapes", create(200, `M\u00fcller \ud83d\ude00`).JSON("id").String(), "Müller 😀")
}

package directory

import (
	"slices"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/webhook"
)

var noon = time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)

func TestEachReplacedSecretSignsForADayFromItsOwnRotation(t *testing.T) {
	n := Notifications{Secret: "first"}
	n.RotateSecret(noon)
	second := n.Secret
	n.RotateSecret(noon.Add(time.Hour))
	for after, want := range map[time.Duration][]webhook.Secret{
		24*time.Hour - time.Second: {n.Secret, "first", second},
		24 * time.Hour:             {n.Secret, second},
		25 * time.Hour:             {n.Secret},
	} {
		now := noon.Add(after)
		if got := n.SigningSecrets(now); !slices.Equal(got, want) {
			t.Errorf("after %v: got %v, want %v", after, got, want)
		}
		expire := n.OldSecretsExpire(now)
		if (expire == nil) != (len(want) == 1) || expire != nil && !expire.Equal(noon.Add(25*time.Hour)) {
			t.Errorf("after %v the old secrets expire at %v", after, expire)
		}
	}
	n.EndOldSecrets()
	if got := n.SigningSecrets(noon.Add(time.Hour)); !slices.Equal(got, []webhook.Secret{n.Secret}) {
		t.Errorf("after ending the old secrets: got %v", got)
	}
}

func TestManyRotationsKeepTheFirstSecretAndTheLatest(t *testing.T) {
	n := Notifications{Secret: "first"}
	var replaced []webhook.Secret
	for range 50 {
		replaced = append(replaced, n.Secret)
		n.RotateSecret(noon)
	}
	want := append([]webhook.Secret{n.Secret, "first"}, replaced[len(replaced)-MaxOldSecrets+1:]...)
	if got := n.SigningSecrets(noon); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	n.RotateSecret(noon.Add(OldSecretLifetime))
	if len(n.OldSecrets) != 1 {
		t.Errorf("expired secrets are still stored: %v", n.OldSecrets)
	}
}

func TestARotationOfAPageWithoutOldSecretsReachesEveryNode(t *testing.T) {
	store := newStore()
	must(t, store.Put(t.Context(), Slot(accountPage("acme")), []byte(
		`{"version":1,"accounts":{"acme":{"id":"acme","created":"2026-12-01T00:00:00Z","notifications":{"url":"https://acme.example","secret":"first"}}}}`), 0))
	here, there := store.node(t), store.node(t)
	rotated, err := here.ChangeNotifications(t.Context(), "acme", func(n *Notifications) { n.RotateSecret(noon) })
	must(t, err)
	read, err := there.Notifications(t.Context(), "acme")
	must(t, err)
	if got := read.SigningSecrets(noon); !slices.Equal(got, []webhook.Secret{rotated.Secret, "first"}) || read.URL != "https://acme.example" {
		t.Errorf("got %+v", read)
	}
}

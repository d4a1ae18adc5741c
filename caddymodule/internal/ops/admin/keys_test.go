package admin

import (
	"fmt"
	"slices"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestKeysGetNoLimitsOrSuccessorsWhileAnOlderNodeRuns(t *testing.T) {
	t.Parallel()
	const refusal = "nothing was done: this needs version 4 of the ledger, and version 3 is active; upgrade or stop node old"
	r := startRig(t, "2027-02", quota.Entry{Open: 1, Reads: 3, Node: "old"})
	r.post("account/create", `{"account":"acme","plan":"starter"}`, "starter")
	key, err := CreateKey.Run(r.service, t.Context(), NewKey{Account: "acme"})
	r.must(err)
	r.post("key/create", `{"account":"acme","scans":1}`, refusal)
	r.post("key/create", `{"account":"acme","rate":1}`, refusal)
	r.post("key/set", fmt.Sprintf(`{"id":%q,"scans":1}`, key.ID), refusal)
	r.post("key/rotate", fmt.Sprintf(`{"id":%q}`, key.ID), refusal)
	r.post("key/revoke", fmt.Sprintf(`{"id":%q,"reason":"r"}`, key.ID), refusal)
	keys, err := ListKeys.Run(r.service, t.Context(), AccountName{Account: "acme"})
	if err != nil || len(keys) != 1 || keys[0].State != directory.KeyActive || keys[0].Family != "" {
		t.Errorf("the keys are %+v, %v", keys, err)
	}
	revoked, err := RevokeKey.Run(r.service, WithActor(t.Context(), "ann"), KeyRevocation{ID: key.ID})
	if err != nil || revoked.State != directory.KeyRevoked {
		t.Errorf("a revocation without a reason: %+v, %v", revoked, err)
	}
}

func TestWhoChangedAKeyAndWhyIsInItsAccountsEvents(t *testing.T) {
	t.Parallel()
	r := startRig(t, "2027-02")
	byAnn := WithActor(t.Context(), "ann")
	r.post("account/create", `{"account":"acme","plan":"starter"}`, "starter")
	first, err := CreateKey.Run(r.service, t.Context(), NewKey{Account: "acme"})
	r.must(err)
	_, err = SetKey.Run(r.service, byAnn, KeyChange{ID: first.ID, KeyLimits: directory.KeyLimits{Scans: new(quota.Scans(5))}, Clear: []Setting{SettingRate}})
	r.must(err)
	second, err := RotateKey.Run(r.service, byAnn, KeyRotation{ID: first.ID})
	r.must(err)
	_, err = RevokeKey.Run(r.service, byAnn, KeyRevocation{ID: first.ID})
	r.must(err)
	r.post("key/revoke", fmt.Sprintf(`{"id":%q}`, second.ID), `"state":"revoked"`)
	r.post("key/revoke", fmt.Sprintf(`{"id":%q,"reason":"leaked"}`, second.ID), `"state":"revoked"`)
	var got []string
	for _, e := range r.service.Ledger.Unpublished() {
		got = append(got, fmt.Sprintf("%s|%s|%s", e.Change, e.Reason, e.By))
	}
	want := []string{
		fmt.Sprintf("key %s: scans 5, rate cleared||ann", first.ID),
		fmt.Sprintf("key %s rotated to %s||ann", first.ID, second.ID),
		fmt.Sprintf("key %s revoked||ann", first.ID),
		fmt.Sprintf("key %s revoked|leaked|", second.ID),
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

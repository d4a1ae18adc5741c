package events

import (
	"fmt"
	"testing"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

func TestRecentIsBoundedAndABusyAccountPushesOutNoOther(t *testing.T) {
	var r Recent
	var last quota.EventNumber
	add := func(account quota.AccountID) quota.EventNumber {
		last++
		r.Add([]quota.Event{{Account: account, Number: last}})
		return last
	}
	has := func(account quota.AccountID, number quota.EventNumber) bool {
		e, ok := r.find(account, number)
		return ok && e.Number() == number && e.Subject == account
	}

	first := add("quiet")
	for i := range 3 * recentPerHalf {
		add("busy")
		if i > DefaultLimit && !has("busy", last-DefaultLimit) {
			t.Fatalf("after %d events, the busy account lacks a part of its first page", i)
		}
	}
	if !has("quiet", first) || has("busy", first) || has("busy", last-recentPerAccount) {
		t.Error("it should have the quiet account's event, for that account only, and only the last of the busy one")
	}

	for i := range 3 * recentPerHalf {
		add(quota.AccountID(fmt.Sprint(i)))
		if i%(recentPerHalf/2) == 0 {
			add("quiet")
		}
	}
	if !has("quiet", first) || has("busy", first+3*recentPerHalf) {
		t.Error("in a crowd, it should keep the account that goes on and forget the one that has stopped")
	}
	count := 0
	for _, half := range []map[quota.AccountID][]recentEvent{r.newer, r.older} {
		for _, own := range half {
			count += len(own)
		}
	}
	if count > 2*(recentPerHalf+recentPerAccount) {
		t.Errorf("it has %d events", count)
	}
}

func TestRecentKeepsACopyOfWhatWasReadWhileTheAccountHasRoom(t *testing.T) {
	var r Recent
	const newest = 2 * recentPerAccount
	has := func(number quota.EventNumber) bool {
		e, ok := r.find("acme", number)
		return ok && e.Number() == number
	}
	r.Add([]quota.Event{{Account: "acme", Number: newest}})
	for number := quota.EventNumber(newest); number > 0; number-- {
		message := appendEvent(nil, &quota.Event{Account: "acme", Number: number})
		r.addRead("acme", []storedEvent{{number, message}})
		clear(message)
	}
	r.Add([]quota.Event{{Account: "acme", Number: newest + 1}})
	for number := range quota.EventNumber(newest + 2) {
		if want := number > newest+1-recentPerAccount; has(number) != want {
			t.Errorf("it has event %d: %v, want %v", number, !want, want)
		}
	}
}

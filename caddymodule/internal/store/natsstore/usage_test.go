package natsstore

import (
	"encoding/json"
	"reflect"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

func TestWritersThatRaceForABundleAllGetTheOneThatIsStored(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		data := append([]byte(gzipStart), make([]byte, 256<<10)...) // so that storing it takes a while
		for number := uint64(1); number <= 10; number++ {
			var got [16]events.Bundle
			var failures [len(got)]error
			var writers sync.WaitGroup
			for i := range got {
				writers.Go(func() {
					got[i], failures[i] = s.Usage().AddBundle(t.Context(), number, events.Bundle{Moved: uint64(i + 1), Data: data})
				})
			}
			writers.Wait()
			stored, err := s.Usage().Bundle(t.Context(), number)
			must(t, err)
			for i := range got {
				must(t, failures[i])
				equal(t, "the bundle that a writer got", got[i].Moved, stored.Moved)
			}
		}
	})
}

func FuzzAUsageMessageIsRefusedOrHasAShardAndAMarkThatCanBeStoredAgain(f *testing.F) {
	const released = `{"through":[0,0,0,7,0,0,0,0,0,0,0,0,0,0,0,0],"time":2,"settled":1}`
	for _, shard := range []string{"3", "16", "-1", "x"} {
		f.Add(shard, released, "[{}]")
	}
	f.Add("0", `{"after":0,"published":3,"billable":2,"late":1,"delivery":1,"dropped":{"free_through":1,"until":2}}`, "[]")
	f.Add("0", "", "[]")
	u := usage{&Store{config: Config{Namespace: "scanmeter"}}}
	f.Fuzz(func(t *testing.T, shard, mark, data string) {
		parse := func(mark string) (events.Message, error) {
			return u.parseMessage(&jetstream.RawStreamMsg{Subject: u.subject("usage." + shard), Header: nats.Header{markHeader: {mark}}, Data: []byte(data)})
		}
		m, err := parse(mark)
		if err != nil {
			return
		}
		if m.Shard < 0 || m.Shard >= events.Shards {
			t.Errorf("%q was read as shard %d", shard, m.Shard)
		}
		// A publisher goes on from the last mark, and a backup copies them all.
		encoded, _ := json.Marshal(m.Mark)
		if again, err := parse(string(encoded)); err != nil || !reflect.DeepEqual(again, m) {
			t.Errorf("the mark %s was stored again as %s (%v)", mark, encoded, err)
		}
	})
}

package history

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

// status is the part of "status --json" that tells of the usage events.
type status struct {
	History *struct {
		EventsPerDay  float64 `json:"events_per_day"`
		BytesPerEvent float64 `json:"bytes_per_event"`
		DaysOfAll     float64 `json:"days_of_all_events"`
		DaysOfCharges float64 `json:"days_of_charges"`
		RetentionDays float64 `json:"retention_days"`
	}
	NATS struct {
		Streams []struct {
			Role  string
			Bytes float64
		}
	}
}

func TestStatusSaysHowManyDaysOfEventsTheSizeHolds(t *testing.T) {
	t.Parallel()
	for _, store := range []string{"embedded", "external"} {
		t.Run(store, func(t *testing.T) {
			t.Parallel()
			config := site(t, "retention 30d 64MiB")
			if store == "external" {
				config.Store = rig.StartNATS(t, 1).Store()
			}
			begun := time.Now()
			n := rig.Start(t, config)
			awaitStatus(t, n, "of 64 MiB")
			rig.Equal(t, "a forecast without events", rig.RunJSON[status](n, "status").History != nil, false)

			const count = 20
			charge(t, n, n.Account("acme", "open"), count)
			s := rig.RunJSON[status](n, "status")
			if s.History == nil {
				t.Fatal("there is no forecast")
			}
			h := *s.History
			// The rate is that of a minute, or of the test if that has taken longer.
			perMinute := math.Round(h.EventsPerDay / (24 * 60))
			if perMinute > count || perMinute < math.Floor(count/max(1, time.Since(begun).Minutes())) {
				t.Errorf("%d charges came to %v a day", count, h.EventsPerDay)
			}
			bytesByRole := map[string]float64{}
			for _, stream := range s.NATS.Streams {
				bytesByRole[stream.Role] = stream.Bytes
			}
			rig.Equal(t, "the bytes of all events", math.Round(count*h.BytesPerEvent), bytesByRole["usage"])
			rig.Equal(t, "the bytes of that many days", math.Round(h.DaysOfAll*h.EventsPerDay*h.BytesPerEvent), 64<<20)
			rig.Equal(t, "charges are kept for longer", h.DaysOfCharges > h.DaysOfAll, true)
			rig.Equal(t, "the retention", h.RetentionDays, 30)
			rig.Contains(t, "the text", strings.Join(strings.Fields(n.Run("status")), " "),
				fmt.Sprintf("of %.0f bytes each", h.BytesPerEvent), "days of all events", "days of charges", "age limit 30 days")
		})
	}
}

// BenchmarkBytesPerCharge reports what a charge counts against the size in "retention" and takes on disk, while
// it is on the stream. It then overfills a small size, and reports how many charges the default one holds.
func BenchmarkBytesPerCharge(b *testing.B) {
	const defaultSize, smallSize = 4 << 30, 8 << 20
	const onStream, overfull = 80_000, 200_000
	for _, store := range []string{"embedded", "external"} {
		start := func(b *testing.B, lines string, charges int) (n *rig.Node, dir string) {
			config := rig.Config{App: "plan open\n" + lines, Site: ownBackend}
			if store == "external" {
				server := rig.StartNATS(b, 1)
				config.Store, dir = server.Store(), server.Servers[0].Dir
			}
			n = rig.Start(b, config)
			key := n.Account("customer@example.com", "open")
			rig.Parallel(charges, 128, func(int) { n.Post(key, "/extract") })
			awaitPublished(b, n)
			b.ReportMetric(0, "ns/op")
			return n, cmp.Or(dir, n.DataDir())
		}
		b.Run(store+"/on the stream", func(b *testing.B) {
			n, dir := start(b, "", onStream)
			counted := rig.RunJSON[status](n, "status").History.BytesPerEvent
			b.ReportMetric(counted, "B-counted")
			// The first file is full, and so compressed if any is. NATS fills one to about 8 MiB of what it counts.
			first := rig.FileSize(b, rig.UsageStream.Blocks(b, dir)[0])
			b.ReportMetric(counted*float64(first)/(8<<20), "B-on-disk")
		})
		b.Run(store+"/with the archive", func(b *testing.B) {
			n, _ := start(b, fmt.Sprintf("retention 400d %d", smallSize), overfull)
			held := strings.Count(n.Run("events"), "\n")
			if held == overfull {
				b.Fatal("no charge was dropped")
			}
			b.ReportMetric(smallSize/float64(held), "B-counted")
			b.ReportMetric(float64(held)*(defaultSize/smallSize)/1e6, "million-in-4GiB")
		})
	}
}

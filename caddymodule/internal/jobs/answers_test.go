package jobs

import (
	"context"
	"net/http"
	"testing"

	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/spool"
)

// answerFiles is a store for answers that has no limit of its own.
type answerFiles struct{ *memory }

func (answerFiles) Reserve(context.Context, int64, bool) error { return nil }

func (f answerFiles) Free(ctx context.Context, size int64) (int64, error) {
	used, _, err := f.Space(ctx)
	return size - used, err
}

func TestAnAnswerIsKeptUpToAQuarterOfTheFreeRoomWithItsKibibyte(t *testing.T) {
	const room, largest = 40_000, 40_000/4 - 1024
	withNode(t, always(succeed), func(n *node) {
		for size, want := range map[int]int64{largest: room / 4, largest + 1: 0} {
			answers := &Answers{
				Files: answerFiles{&memory{files: map[string][]byte{}}}, Ledger: n.store.Ledger, Logger: zap.NewNop(), Space: func() int64 { return room },
			}
			body := spool.NewSpace("", room).NewBuffer(room)
			_, err := body.Write(make([]byte, size))
			n.must(err)
			got := int64(-1)
			n.must(answers.Keep(n.t.Context(), &quota.Purchase{Account: "acme"}, Secret{}, Answer{Status: http.StatusOK, Body: body}, func(kept int64) { got = kept }))
			if got != want {
				t.Errorf("an answer of %d bytes takes %d, want %d", size, got, want)
			}
			n.must(body.Close())
		}
	})
}

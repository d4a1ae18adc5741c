package natsstore

import (
	"bytes"
	"errors"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

func TestARaisedJobSpaceIsExactlyWhatWasAskedFor(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		must(t, s.SetLimits(t.Context(), Limits{JobBytes: 4 * chunkSize}))
		_, err := s.JobFiles().Put(t.Context(), "kept", bytes.NewReader(content(3*chunkSize)))
		must(t, err)
		must(t, s.SetLimits(t.Context(), Limits{JobBytes: 5 * chunkSize}))
		limits, err := s.Limits(t.Context())
		must(t, err)
		equal(t, "job_space", limits.JobBytes, 5*chunkSize)
	})
}

func TestABundleWhoseHeadersEndInTheWrongPlaceCannotBeRead(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		u := usage{s}
		must(t, u.openArchive(t.Context()))
		for number, damaged := range map[uint64][2]string{1: {`{"moved":`, gzipStart}, 2: {`{"moved":7}`, gzipStart[1:]}} {
			_, err := s.js.PublishMsg(t.Context(), &nats.Msg{Subject: u.bundleSubject(number), Header: nats.Header{bundleHeader: {damaged[0]}}, Data: []byte(damaged[1])})
			must(t, err)
			_, err = u.Bundle(t.Context(), number)
			equal(t, "it is not found", errors.Is(err, events.ErrEnd), true)
		}
	})
}

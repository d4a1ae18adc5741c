package natsstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// Limits returns the limits that are in force. One that has never been set is 0.
func (s *Store) Limits(ctx context.Context) (Limits, error) {
	usage, err := s.Usage().State(ctx)
	if err != nil {
		return Limits{}, err
	}
	jobs, err := s.info(ctx, roleJobs)
	if err != nil {
		return Limits{}, err
	}
	return Limits{Retention: usage.Retention, EventBytes: usage.MaxBytes, JobBytes: max(0, jobs.Config.MaxBytes)}, nil
}

// SetLimits brings the streams to the given limits, and to the configured number of replicas.
// Lower limits make NATS drop events at once. If NATS refuses one change, the others are still made.
func (s *Store) SetLimits(ctx context.Context, limits Limits) (failures error) {
	for r := range roles {
		info, err := s.info(ctx, r)
		if err != nil {
			return errors.Join(failures, err)
		}
		config := info.Config
		change := func(what string, edit func(*jetstream.StreamConfig)) {
			next := config
			edit(&next)
			if next.Replicas == config.Replicas && next.MaxAge == config.MaxAge && next.MaxBytes == config.MaxBytes {
				return
			}
			attempt, cancel := context.WithTimeout(ctx, prepareWithin)
			defer cancel()
			if _, err := s.js.UpdateStream(attempt, next); err != nil {
				failures = errors.Join(failures, fmt.Errorf("setting the %s of stream %s: %w", what, config.Name, err))
				return
			}
			config = next
		}
		if r == roleUsage && limits.Retention != 0 {
			change("retention", func(c *jetstream.StreamConfig) { c.MaxAge = limits.Retention })
		}
		if r == roleUsage && limits.EventBytes != 0 {
			change("size", func(c *jetstream.StreamConfig) { c.MaxBytes = limits.EventBytes })
		}
		if r == roleJobs && limits.JobBytes != 0 {
			// A cap below what is stored would delete accepted jobs.
			size := max(limits.JobBytes, int64(info.State.Bytes)*2)
			if config.MaxBytes >= limits.JobBytes {
				size = min(size, config.MaxBytes)
			}
			change("size", func(c *jetstream.StreamConfig) { c.MaxBytes = size })
		}
		if s.config.Replicas != 0 {
			change("replicas", func(c *jetstream.StreamConfig) { c.Replicas = s.config.Replicas })
		}
	}
	return failures
}

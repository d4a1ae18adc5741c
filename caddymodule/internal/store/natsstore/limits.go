package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"
)

// Below returns those of the limits that are below the others, and 0 for the rest.
// A limit that is 0 among the others does not exist, so any is below it.
func (l Limits) Below(others Limits) Limits {
	return Limits{
		Retention:  below(l.Retention, others.Retention),
		EventBytes: below(l.EventBytes, others.EventBytes),
		JobBytes:   below(l.JobBytes, others.JobBytes),
	}
}

func below[T ~int64](one, other T) T {
	if other == 0 || one < other {
		return one
	}
	return 0
}

// Compare puts each of the limits that is not 0 beside the other's, in the words of the configuration.
func (l Limits) Compare(others Limits) string {
	age := func(d time.Duration) string {
		if d%(24*time.Hour) == 0 {
			return fmt.Sprintf("%dd", d/(24*time.Hour))
		}
		return d.String()
	}
	size := func(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
	return strings.TrimSuffix(
		contrast("retention", l.Retention, others.Retention, age)+
			contrast("the size of retention", l.EventBytes, others.EventBytes, size)+
			contrast("job_space", l.JobBytes, others.JobBytes, size), ", ")
}

func contrast[T ~int64](name string, one, other T, write func(T) string) string {
	switch {
	case one == 0:
		return ""
	case other == 0:
		return fmt.Sprintf("%s is %s against no limit, ", name, write(one))
	}
	return fmt.Sprintf("%s is %s against %s, ", name, write(one), write(other))
}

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
		if errors.As(err, new(noBucket)) {
			continue
		}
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
		// The room for answers is only lowered here. It is raised after all else has its room.
		if limits.JobBytes != 0 && (r == roleJobs || r == roleAnswers && limits.JobBytes < config.MaxBytes) {
			// A lower cap stays well above what is stored, since it would otherwise delete files that are needed.
			size := max(limits.JobBytes, int64(info.State.Bytes)*2)
			if config.MaxBytes > 0 {
				size = max(limits.JobBytes, min(size, config.MaxBytes))
			}
			change("size", func(c *jetstream.StreamConfig) { c.MaxBytes = size })
		}
		if s.config.Replicas != 0 {
			change("replicas", func(c *jetstream.StreamConfig) { c.Replicas = s.config.Replicas })
		}
	}
	return failures
}

package natsstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	formatKey = "scanmeter.format"
	format    = "1"

	clusterReplicas = 3
	prepareWithin   = 5 * time.Second
)

// role is what a stream is for.
type role int

const (
	roleLog role = iota
	roleSnapshots
	roleDirectory
	roleUsage
	roleJobs
	roles
)

var roleNames = [roles]string{"log", "snapshots", "directory", "usage", "jobs"}

type streams struct {
	of        [roles]jetstream.Stream
	directory jetstream.KeyValue
}

// name is the name of a role's stream, or of its bucket.
func (s *Store) name(r role) string { return s.config.Namespace + "_" + roleNames[r] }

// layout is a stream as it is first created. The buckets are laid out as the
// client libraries do it, less direct reads, which any stale replica may answer.
func (s *Store) layout(r role) jetstream.StreamConfig {
	config := jetstream.StreamConfig{
		Name: s.name(r), Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew,
		Metadata: map[string]string{formatKey: format},
		// The shortest that NATS allows. A starting server reads all messages of this window.
		Duplicates: 100 * time.Millisecond,
	}
	switch r {
	case roleLog:
		config.Subjects = []string{s.subject("log")}
		config.RePublish = &jetstream.RePublish{Source: s.subject("log"), Destination: s.subject("stored")}
	case roleUsage:
		config.Subjects = []string{s.subject("usage.>")}
		config.Discard = jetstream.DiscardOld
		// Only a stream that is never replicated is compressed. A replica of NATS 2.15 that replays its Raft
		// log after a crash compresses the block that it goes on writing to, and then cannot open the stream.
		if s.config.Embedded() {
			config.Compression = jetstream.S2Compression
		}
	case roleDirectory:
		config.Name, config.Subjects = "KV_"+s.name(r), []string{"$KV." + s.name(r) + ".>"}
		config.MaxMsgsPerSubject, config.AllowRollup, config.DenyDelete = 1, true, true
	default:
		config.Name, config.Subjects = "OBJ_"+s.name(r), []string{"$O." + s.name(r) + ".C.>", "$O." + s.name(r) + ".M.>"}
		config.AllowRollup, config.Duplicates = true, 2*electionWithin // chunks are repeated under their ids
	}
	return config
}

func (s *Store) prepareLoop(ctx context.Context) {
	for reported := ""; ; {
		var err error
		if s.conn.IsConnected() {
			if err = s.prepare(ctx); err == nil || ctx.Err() != nil {
				return
			}
			s.trouble.Store(&err)
			if err.Error() != reported {
				reported = err.Error()
				s.logger.Warn("the streams are not set up yet", zap.Error(err))
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryPause):
		}
	}
}

func (s *Store) prepare(ctx context.Context) (err error) {
	if err := checkServer(s.conn.ConnectedServerVersion(), s.conn.MaxPayload()); err != nil {
		return err
	}
	var all streams
	for r := range roles {
		all.of[r], err = s.ensure(ctx, s.layout(r))
		switch {
		case errors.Is(err, nats.ErrNoResponders):
			return fmt.Errorf("no JetStream answers; check that it is on, for this account and under this domain: %w", err)
		case errors.Is(err, context.DeadlineExceeded):
			return fmt.Errorf("stream %s: no answer; either NATS has no leader yet, or this user lacks a permission: %w", s.layout(r).Name, err)
		case err != nil:
			return fmt.Errorf("stream %s: %w", s.layout(r).Name, err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, attemptWithin)
	defer cancel()
	if all.directory, err = s.js.KeyValue(ctx, s.name(roleDirectory)); err != nil {
		return err
	}
	s.streams.Store(&all)
	s.trouble.Store(nil)
	close(s.prepared)
	return nil
}

// ensure finds a stream or creates it. Nodes that start together create the same one, which NATS allows.
func (s *Store) ensure(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := bounded(ctx, attemptWithin, func(ctx context.Context) (jetstream.Stream, error) { return s.js.Stream(ctx, config.Name) })
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		create := func(ctx context.Context) (jetstream.Stream, error) { return s.js.CreateStream(ctx, config) }
		if config.Replicas = s.config.Replicas; config.Replicas == 0 {
			config.Replicas = clusterReplicas
		}
		if stream, err = bounded(ctx, prepareWithin, create); s.config.Replicas == 0 && s.alone(err) {
			config.Replicas = 1
			stream, err = bounded(ctx, prepareWithin, create)
		}
	}
	if err != nil {
		return nil, err
	}
	switch found := stream.CachedInfo().Config; {
	case found.Metadata[formatKey] == "":
		return nil, errors.New("it exists and is not Scanmeter's; choose another namespace")
	case found.Metadata[formatKey] != format:
		return nil, quota.ErrNewer
	case found.AllowDirect:
		return nil, errors.New("it allows direct reads, which may be stale; switch allow_direct off")
	case config.Discard == jetstream.DiscardNew && (found.Discard != config.Discard || found.MaxAge != 0 || found.Storage != config.Storage):
		return nil, errors.New("it must keep its entries: in files, with no max_age, and with discard set to new")
	case config.RePublish != nil && (found.RePublish == nil || *found.RePublish != *config.RePublish):
		return nil, fmt.Errorf("it must republish to %s", config.RePublish.Destination)
	}
	return stream, nil
}

// alone reports whether three replicas were refused because there is one server.
// An account's limits are checked first, and may have no tier for three.
func (s *Store) alone(refusal error) bool {
	return hasCode(refusal, codeNotClustered) || hasCode(refusal, codeNoTier) && s.conn.ConnectedClusterName() == ""
}

func bounded[T any](ctx context.Context, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return call(ctx)
}

func (s *Store) info(ctx context.Context, r role, options ...jetstream.StreamInfoOpt) (*jetstream.StreamInfo, error) {
	return persist(ctx, s, func(ctx context.Context, all *streams) (*jetstream.StreamInfo, error) {
		return all.of[r].Info(ctx, options...)
	})
}

func (s *Store) purge(ctx context.Context, r role, options ...jetstream.StreamPurgeOpt) error {
	_, err := persist(ctx, s, func(ctx context.Context, all *streams) (struct{}, error) {
		return struct{}{}, all.of[r].Purge(ctx, options...)
	})
	return err
}

package natsstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

const (
	// Each stream's metadata says that it is ours, and numbers the layout of the
	// streams and their subjects. Entries and snapshots name their own format.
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
	roleAnswers
	roles // how many there are
)

var roleNames = [roles]string{"log", "snapshots", "directory", "usage", "jobs", "answers"}

// streams are the handles of the streams, once they exist.
type streams struct {
	of        [roles]jetstream.Stream
	directory jetstream.KeyValue
	// noAnswers says why the bucket of kept answers has no handle. A node serves without that bucket.
	noAnswers error
}

// lacks returns why a role's stream cannot be used, or nil.
func (all *streams) lacks(r role) error {
	if r == roleAnswers {
		return all.noAnswers
	}
	return nil
}

// name is the name of a role's stream, or of its bucket.
func (s *Store) name(r role) string { return s.config.Namespace + "_" + roleNames[r] }

// layout is the configuration that a stream is created with. A bucket gets the one that the
// client libraries give it, but without direct reads, which a stale replica may answer.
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

// prepareLoop tries to set the streams up until that works or the store is closed.
func (s *Store) prepareLoop(ctx context.Context) {
	var logged string
	attempt := func() (struct{}, error) {
		if !s.conn.IsConnected() {
			return struct{}{}, nats.ErrDisconnected // the connection's handlers say why
		}
		err := s.prepare(ctx)
		s.noteSilence(errors.Is(err, context.DeadlineExceeded) || hasCode(err, codeUnavailable))
		if err == nil || ctx.Err() != nil {
			return struct{}{}, nil
		}
		s.trouble.Store(&err)
		if err.Error() != logged {
			logged = err.Error()
			s.logger.Warn("the streams are not set up yet", zap.Error(err))
		}
		return struct{}{}, err
	}
	_, _ = backoff.Retry(ctx, attempt, backoff.WithBackOff(backoff.NewConstantBackOff(retryPause)), backoff.WithMaxElapsedTime(0))
}

// prepare checks the server, and finds or creates every stream.
func (s *Store) prepare(ctx context.Context) (err error) {
	if err := s.checkConnection(); err != nil {
		return err
	}
	var all streams
	for r := range roleAnswers {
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
	all.of[roleAnswers], all.noAnswers = s.awaitAnswers(ctx)
	ctx, cancel := context.WithTimeout(ctx, attemptWithin)
	defer cancel()
	all.directory, err = s.js.KeyValue(ctx, s.name(roleDirectory))
	if err != nil {
		return err
	}
	s.streams.Store(&all)
	s.trouble.Store(nil)
	close(s.prepared)
	return nil
}

// ensure finds a stream or creates it. Nodes that start together create the same one, which NATS allows.
func (s *Store) ensure(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	lookup, cancel := context.WithTimeout(ctx, attemptWithin)
	defer cancel()
	stream, err := s.js.Stream(lookup, config.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = s.create(ctx, config, cmp.Or(s.config.Replicas, clusterReplicas))
		if s.config.Replicas == 0 && s.isSingleServer(err) {
			stream, err = s.create(ctx, config, 1)
		}
	}
	if err != nil {
		return nil, err
	}
	found := stream.CachedInfo().Config
	switch {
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

// isSingleServer reports whether three replicas were refused because there is one server.
// An account's limits are checked first, and may have no tier for three.
func (s *Store) isSingleServer(refusal error) bool {
	return hasCode(refusal, codeNotClustered) || hasCode(refusal, codeNoTier) && s.conn.ConnectedClusterName() == ""
}

func (s *Store) create(ctx context.Context, config jetstream.StreamConfig, replicas int) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, prepareWithin)
	defer cancel()
	config.Replicas = replicas
	return s.js.CreateStream(ctx, config)
}

func (s *Store) info(ctx context.Context, r role, options ...jetstream.StreamInfoOpt) (*jetstream.StreamInfo, error) {
	return retryOn(ctx, s, r, func(ctx context.Context, stream jetstream.Stream) (*jetstream.StreamInfo, error) {
		return stream.Info(ctx, options...)
	})
}

func (s *Store) purge(ctx context.Context, r role, options ...jetstream.StreamPurgeOpt) error {
	_, err := retryOn(ctx, s, r, func(ctx context.Context, stream jetstream.Stream) (struct{}, error) {
		return struct{}{}, stream.Purge(ctx, options...)
	})
	return err
}

package natsstore

import (
	"context"
	"errors"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/store/disk"
)

// Health is the store as an operator needs to see it.
type Health struct {
	Embedded  bool   `json:"embedded"`
	Connected bool   `json:"connected"`
	Server    string `json:"server,omitempty"`
	Version   string `json:"version,omitempty"`
	// Storage is the disk of an embedded store, or the NATS account's allowance.
	Storage Fill           `json:"storage"`
	Streams []StreamHealth `json:"streams"`
}

// Fill is how much of some room is taken. Limit is 0 where none is known.
type Fill struct {
	Bytes int64 `json:"bytes"`
	Limit int64 `json:"limit"`
}

// Share is the part that is taken, from 0 to 1.
func (f Fill) Share() float64 {
	if f.Limit <= 0 {
		return 0
	}
	return float64(f.Bytes) / float64(f.Limit)
}

// StreamHealth describes one stream.
type StreamHealth struct {
	Name     string `json:"name"`
	Role     string `json:"role"`
	Messages uint64 `json:"messages"`
	Fill
	Replicas int    `json:"replicas"`
	Current  int    `json:"current_replicas"`
	Leader   string `json:"leader,omitempty"`
}

// CountArchive adds the size of the archive to that of the usage stream, whose cap it shares.
func (h *Health) CountArchive(bytes int64) {
	for i := range h.Streams {
		if h.Streams[i].Role == roleNames[roleUsage] {
			h.Streams[i].Bytes += bytes
		}
	}
}

// Health returns what it could learn, with the error that stopped it.
func (s *Store) Health(ctx context.Context) (Health, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*attemptWithin)
	defer cancel()
	h := Health{
		Embedded: s.embedded != nil, Connected: s.conn.IsConnected(),
		Server: s.conn.ConnectedServerName(), Version: s.conn.ConnectedServerVersion(),
	}
	if h.Embedded {
		usage, _ := disk.Measure(s.config.DataDir)
		h.Storage = Fill{Bytes: usage.Used, Limit: usage.Used + usage.Free}
	}
	if _, err := s.ready(ctx); err != nil {
		return h, err
	}
	for r := range roles {
		info, err := s.info(ctx, r)
		if errors.As(err, new(noBucket)) {
			continue
		}
		if err != nil {
			return h, err
		}
		stream := StreamHealth{
			Name: info.Config.Name, Role: roleNames[r], Messages: info.State.Msgs, Replicas: info.Config.Replicas, Current: 1,
			Fill: Fill{Bytes: int64(info.State.Bytes), Limit: max(0, info.Config.MaxBytes)},
		}
		if info.Cluster != nil {
			stream.Leader = info.Cluster.Leader
			for _, peer := range info.Cluster.Replicas {
				if peer.Current && !peer.Offline {
					stream.Current++
				}
			}
		}
		h.Streams = append(h.Streams, stream)
	}
	if h.Embedded {
		return h, nil
	}
	account, err := s.js.AccountInfo(ctx)
	if err == nil {
		h.Storage = allowance(account, h.Streams[roleLog].Replicas)
	}
	return h, err
}

// allowance is how much of the NATS account's storage is used, by all replicas together.
// An account may have a tier for each number of replicas. A tier's limit is for one replica.
func allowance(account *jetstream.AccountInfo, replicas int) Fill {
	if tier, tiered := account.Tiers["R"+strconv.Itoa(replicas)]; tiered {
		return Fill{Bytes: int64(tier.Store), Limit: max(0, tier.Limits.MaxStore) * int64(replicas)}
	}
	return Fill{Bytes: int64(account.Store), Limit: max(0, account.Limits.MaxStore)}
}

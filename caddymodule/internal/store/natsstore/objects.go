package natsstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
)

const chunkSize = 256 << 10

// JobFiles returns the store of jobs' uploads and results.
func (s *Store) JobFiles() jobs.Files { return objects{s, roleJobs} }

// objects is a JetStream object store, in the format that any NATS client reads.
// The client library's own is not used, because it keeps a whole object in flight,
// reads from any replica, leaves a marker for ever after a deletion, and cannot
// find the chunks of a write that a crash cut short. Here an object's chunks are named after it.
type objects struct {
	*Store
	role role
}

// id is what the subject of an object's content ends with. It ends with the object's name.
func (o objects) id(name string) string {
	if o.role == roleAnswers {
		return fmt.Sprintf("%d.%s", crc32.ChecksumIEEE([]byte(name))%answerGroups, name)
	}
	return name
}

// chunks is the subject of an object's content, and meta that of its description.
func (o objects) chunks(name string) string { return o.allChunks() + o.id(name) }

func (o objects) allChunks() string { return "$O." + o.name(o.role) + ".C." }

func (o objects) meta(name string) string {
	return "$O." + o.name(o.role) + ".M." + base64.URLEncoding.EncodeToString([]byte(name))
}

// publish gives the message an id, so that a repeat after a lost answer is dropped.
func (o objects) publish(ctx context.Context, m *nats.Msg, id string) error {
	_, err := retryOn(ctx, o.Store, o.role, func(ctx context.Context, _ jetstream.Stream) (*jetstream.PubAck, error) {
		return o.js.PublishMsg(ctx, m, jetstream.WithMsgID(id))
	})
	return err
}

func (o objects) Put(ctx context.Context, name string, content io.Reader) (int64, error) {
	info := jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: chunkSize}},
		Bucket:     o.name(o.role), NUID: o.id(name),
	}
	writeID, digest := rand.Text(), sha256.New()
	chunk := make([]byte, chunkSize)
	for {
		n, err := fill(content, chunk)
		if err != nil {
			return 0, err
		}
		if n == 0 && info.Chunks > 0 {
			break
		}
		info.Chunks++
		info.Size += uint64(n)
		digest.Write(chunk[:n])
		if err := o.publish(ctx, &nats.Msg{Subject: o.chunks(name), Data: chunk[:n]}, writeID+strconv.Itoa(int(info.Chunks))); err != nil {
			return 0, err
		}
	}
	info.Digest = jetstream.GetObjectDigestValue(digest)
	meta, err := json.Marshal(info)
	if err != nil {
		return 0, err
	}
	return int64(info.Size), o.publish(ctx, &nats.Msg{Subject: o.meta(name), Data: meta}, writeID)
}

// fill reads until the chunk is full or the source ends. With io.ReadFull, a source
// that ended could not be told from one that failed with io.ErrUnexpectedEOF.
func fill(source io.Reader, chunk []byte) (n int, err error) {
	for n < len(chunk) && err == nil {
		var read int
		read, err = source.Read(chunk[n:])
		n += read
	}
	if err == io.EOF {
		return n, nil
	}
	return n, err
}

func (o objects) Open(ctx context.Context, name string) (io.Reader, int64, error) {
	meta, err := o.next(ctx, o.role, o.meta(name), 1)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		err = o.notFound(ctx, name, o.meta(name), 1)
	}
	if err != nil {
		return nil, 0, err
	}
	var info jetstream.ObjectInfo
	if err := json.Unmarshal(meta.Data, &info); err != nil {
		return nil, 0, fmt.Errorf("%s: %w", name, jobs.ErrLost)
	}
	return &objectReader{ctx: ctx, objects: o, info: info, digest: sha256.New()}, int64(info.Size), nil
}

// notFound returns the error for an object of which NATS did not find a message. The
// object is lost only if the stream has fewer messages on the subject than it should.
func (o objects) notFound(ctx context.Context, name, subject string, should uint32) error {
	counts, err := o.index(ctx, o.role, subject)
	switch {
	case err != nil:
		return err
	case counts[subject] < uint64(should):
		return fmt.Errorf("%s: %w", name, jobs.ErrLost)
	}
	return fmt.Errorf("%s: %w", name, jobs.ErrNoFile)
}

// objectReader reads an object, one chunk at a time.
type objectReader struct {
	ctx     context.Context
	objects objects
	info    jetstream.ObjectInfo
	digest  hash.Hash
	fetched uint32
	seq     uint64
	chunk   []byte
}

func (r *objectReader) Read(p []byte) (int, error) {
	for len(r.chunk) == 0 {
		if r.fetched == r.info.Chunks {
			return 0, io.EOF
		}
		if err := r.fetch(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.chunk)
	r.chunk = r.chunk[n:]
	return n, nil
}

// fetch gets the next chunk. It checks the digest before it gives out the last one,
// so a damaged object never reads as whole.
func (r *objectReader) fetch() error {
	subject := r.objects.chunks(r.info.Name)
	m, err := r.objects.next(r.ctx, r.objects.role, subject, r.seq+1)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		err = r.objects.notFound(r.ctx, r.info.Name, subject, r.info.Chunks)
	}
	if err != nil {
		return err
	}
	r.digest.Write(m.Data)
	if r.fetched+1 == r.info.Chunks && jetstream.GetObjectDigestValue(r.digest) != r.info.Digest {
		return fmt.Errorf("%s: %w", r.info.Name, jobs.ErrLost)
	}
	r.fetched, r.seq, r.chunk = r.fetched+1, m.Sequence, m.Data
	return nil
}

// Delete removes an object. The chunks go last: List finds objects by them, so a
// deletion that was cut short can be finished.
func (o objects) Delete(ctx context.Context, name string) error {
	if err := o.purge(ctx, o.role, jetstream.WithPurgeSubject(o.meta(name))); err != nil {
		return err
	}
	return o.purge(ctx, o.role, jetstream.WithPurgeSubject(o.chunks(name)))
}

func (o objects) Space(ctx context.Context) (used, limit int64, err error) {
	info, err := o.info(ctx, o.role)
	if err != nil {
		return 0, 0, err
	}
	return int64(info.State.Bytes), max(0, info.Config.MaxBytes), nil
}

func (o objects) List(ctx context.Context) ([]string, error) { return o.listUnder(ctx, o.allChunks()) }

// listUnder names the objects whose content has a subject with the prefix.
func (o objects) listUnder(ctx context.Context, prefix string) ([]string, error) {
	counts, err := o.index(ctx, o.role, prefix+">")
	if err != nil {
		return nil, err
	}
	var names []string
	for subject := range counts {
		names = append(names, strings.TrimPrefix(subject, prefix))
	}
	return names, nil
}

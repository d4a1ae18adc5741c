package jobs

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"io"

	"github.com/minio/sio"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// Secret is a hash of a whole request, its account and Idempotency-Key included. It is never stored.
// The request's fingerprint and the key of its answer are derived from it, and neither reveals the other.
type Secret [sha256.Size]byte

func (s Secret) derive(purpose string) []byte {
	key, _ := hkdf.Expand(sha256.New, s[:], purpose, sha256.Size) // it fails only for a far longer key
	return key
}

// Fingerprint is what the ledger stores, to tell a repeat of the request from another request.
func (s Secret) Fingerprint() quota.Digest { return quota.Digest(s.derive("fingerprint")) }

// sealedFiles encrypts what is put into Files, and decrypts what is opened. The format is DARE 2.0:
// pieces of 64 KiB, each under AES-256-GCM or ChaCha20-Poly1305, that cannot be changed, reordered or left out.
type sealedFiles struct {
	Files
	secret Secret
}

// config gives each file a key of its own, as the format requires.
func (f sealedFiles) config(name string) sio.Config {
	return sio.Config{MinVersion: sio.Version20, Key: f.secret.derive("answer " + name)}
}

// Put returns the size as stored.
func (f sealedFiles) Put(ctx context.Context, name string, content io.Reader) (int64, error) {
	sealed, err := sio.EncryptReader(content, f.config(name))
	if err != nil {
		return 0, err
	}
	return f.Files.Put(ctx, name, sealed)
}

// Open returns the size as decrypted.
func (f sealedFiles) Open(ctx context.Context, name string) (io.Reader, int64, error) {
	sealed, size, err := f.Files.Open(ctx, name)
	if err != nil {
		return nil, 0, err
	}
	plainSize, err := sio.DecryptedSize(uint64(size))
	if err != nil {
		return nil, 0, err
	}
	content, err := sio.DecryptReader(sealed, f.config(name))
	return content, int64(plainSize), err
}

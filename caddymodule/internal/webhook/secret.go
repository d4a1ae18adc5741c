// Package webhook makes one attempt to deliver a message signed as Standard
// Webhooks describes, and keeps customers' URLs away from internal addresses.
// Retrying is the caller's job.
package webhook

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
)

const (
	secretPrefix   = "whsec_"
	minSecretBytes = 24
	newSecretBytes = 32
	secretAdvice   = `make one with "openssl rand -base64 32"`
)

// Secret is a signing key in the form that receivers' libraries take: "whsec_"
// and the key in base64.
type Secret string

// NewSecret makes a random secret of 256 bits.
func NewSecret() Secret {
	var key [newSecretBytes]byte
	_, _ = rand.Read(key[:]) // documented never to fail
	return secretOf(key[:])
}

// ParseSecret reads at least 24 bytes in padded base64, with or without the
// prefix and surrounding white space. Its errors never repeat the text.
func ParseSecret(text string) (Secret, error) {
	encoded := strings.TrimPrefix(strings.TrimSpace(text), secretPrefix)
	key, err := base64.StdEncoding.DecodeString(encoded)
	switch {
	case encoded == "":
		return "", errors.New("the webhook secret is empty; " + secretAdvice)
	case err != nil:
		return "", errors.New("the webhook secret is not base64, with or without " + secretPrefix + " before it; " + secretAdvice)
	case len(key) < minSecretBytes:
		return "", fmt.Errorf("the webhook secret is too short: %s once decoded, and the least is %d; %s", words.Count(len(key), "byte"), minSecretBytes, secretAdvice)
	}
	return secretOf(key), nil
}

func secretOf(key []byte) Secret {
	return Secret(secretPrefix + base64.StdEncoding.EncodeToString(key))
}

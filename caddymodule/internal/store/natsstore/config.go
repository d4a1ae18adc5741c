// Package natsstore keeps everything in NATS JetStream, embedded or external:
// the log, its snapshots, the directory, the usage events, jobs' files and kept
// answers. It is the only package that imports NATS.
//
// It creates no consumer. Entries come back through the stream's republish, and
// everything else is read from the stream's leader, so no read is stale and a
// failover waits for no second election.
package natsstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
)

// DefaultNamespace starts the name of every subject and stream.
const DefaultNamespace = "scanmeter"

// Config says where the store is. It is embedded in DataDir unless URLs are given.
type Config struct {
	DataDir string

	URLs            []string
	CredentialsFile string
	NKeyFile        string
	Token           string
	User            string
	Password        string
	TLS             *TLS
	Domain          string
	Namespace       string
	// Replicas is 0 for three on a cluster and one on a single server.
	Replicas int

	// Problems, if set, is told what is damaged or failing.
	Problems *problem.Board
}

// TLS names PEM files. All may be empty.
type TLS struct {
	CAFile   string
	CertFile string
	KeyFile  string
}

// Limits bound what is stored. A zero leaves a limit as it is.
type Limits struct {
	Retention  time.Duration
	EventBytes int64
	JobBytes   int64
	// AnswerBytes is the room for kept answers. It is taken through [Store.AnswerFiles], and not compared.
	AnswerBytes int64
}

// Embedded reports whether the store runs inside this process.
func (c Config) Embedded() bool { return len(c.URLs) == 0 }

var namespacePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,31}$`)

// CheckNamespace says why a text cannot be part of subjects and stream names.
func CheckNamespace(namespace string) error {
	if !namespacePattern.MatchString(namespace) {
		return fmt.Errorf("namespace %q must be 1 to 32 lower-case letters, digits and hyphens", namespace)
	}
	return nil
}

// Check reads the files that the configuration names, and connects to nothing.
func (c Config) Check() error {
	options, err := c.security()
	if err != nil {
		return err
	}
	applied := nats.GetDefaultOptions()
	for _, option := range options {
		if err := option(&applied); err != nil {
			return err
		}
	}
	return nil
}

// security returns the options for logging in and for TLS.
func (c Config) security() ([]nats.Option, error) {
	var options []nats.Option
	if c.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(c.CredentialsFile))
	}
	if c.NKeyFile != "" {
		option, err := nats.NkeyOptionFromSeed(c.NKeyFile)
		if err != nil {
			return nil, fmt.Errorf("nkey file: %w", err)
		}
		options = append(options, option)
	}
	if c.Token != "" {
		options = append(options, nats.Token(c.Token))
	}
	if c.User != "" {
		options = append(options, nats.UserInfo(c.User, c.Password))
	}
	if len(options) > 1 {
		return nil, errors.New("give only one of credentials, nkey, token and user")
	}
	if c.TLS == nil {
		return options, nil
	}
	options = append(options, nats.Secure(&tls.Config{MinVersion: tls.VersionTLS12}))
	if c.TLS.CAFile != "" {
		options = append(options, nats.RootCAs(c.TLS.CAFile))
	}
	if c.TLS.CertFile != "" {
		options = append(options, nats.ClientCert(c.TLS.CertFile, c.TLS.KeyFile))
	}
	return options, nil
}

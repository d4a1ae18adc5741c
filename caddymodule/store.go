package caddymodule

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/scanmeter/scanmeter/caddymodule/internal/store/natsstore"
)

const maxReplicas = 5

// NATS is an external server or cluster with JetStream. Give secrets as
// {env.NAME} or {file.PATH}, and at most one of credentials, nkey, token and user.
type NATS struct {
	// The servers, such as nats://a:4222.
	URLs []string `json:"urls"`

	// A .creds file, with a user's JWT and seed.
	Credentials string `json:"credentials,omitempty"`

	// A file with a user's nkey seed.
	NKey string `json:"nkey,omitempty"`

	Token    string `json:"token,omitempty"`
	User     string `json:"user,omitempty"`
	Password string `json:"password,omitempty"`

	// Requires TLS.
	TLS *NATSTLS `json:"tls,omitempty"`

	// The JetStream domain.
	Domain string `json:"domain,omitempty"`

	// Starts the name of every subject and stream, so that deployments can share a cluster. Default: scanmeter.
	Namespace string `json:"namespace,omitempty"`

	// Copies of each stream, from 1 to 5. Default: 3 on a cluster.
	Replicas int `json:"replicas,omitempty"`
}

// NATSTLS names PEM files.
type NATSTLS struct {
	// The authority that signed the servers' certificates. Default: the system's.
	CA string `json:"ca,omitempty"`

	// This node's certificate and key, for mutual TLS.
	Cert string `json:"cert,omitempty"`
	Key  string `json:"key,omitempty"`
}

func (n *NATS) check() error {
	switch {
	case len(n.URLs) == 0:
		return errors.New("it needs at least one URL")
	case n.Replicas < 0 || n.Replicas > maxReplicas:
		return fmt.Errorf("replicas must be from 1 to %d", maxReplicas)
	case n.Password != "" && n.User == "":
		return errors.New("a password needs a user")
	case n.TLS != nil && (n.TLS.Cert == "") != (n.TLS.Key == ""):
		return errors.New("a client certificate needs its key, and a key its certificate")
	case strings.ContainsAny(n.Domain, ". \t*>"):
		return fmt.Errorf("domain %q must be one word without dots or wildcards", n.Domain)
	case n.Namespace != "":
		return natsstore.CheckNamespace(n.Namespace)
	}
	return nil
}

func (n *NATS) config() (natsstore.Config, error) {
	if err := n.check(); err != nil {
		return natsstore.Config{}, err
	}
	c := natsstore.Config{
		URLs: slices.Clone(n.URLs), CredentialsFile: n.Credentials, NKeyFile: n.NKey, Token: n.Token,
		User: n.User, Password: n.Password, Domain: n.Domain, Namespace: n.Namespace, Replicas: n.Replicas,
	}
	texts := []*string{&c.CredentialsFile, &c.NKeyFile, &c.Token, &c.User, &c.Password}
	for i := range c.URLs {
		texts = append(texts, &c.URLs[i])
	}
	if n.TLS != nil {
		c.TLS = &natsstore.TLS{CAFile: n.TLS.CA, CertFile: n.TLS.Cert, KeyFile: n.TLS.Key}
		texts = append(texts, &c.TLS.CAFile, &c.TLS.CertFile, &c.TLS.KeyFile)
	}
	if err := expand(texts...); err != nil {
		return c, err
	}
	for i, text := range strings.Split(strings.Join(c.URLs, ","), ",") {
		// Not echoed, since it may hold a password.
		if u, err := url.Parse(strings.TrimSpace(text)); err != nil || u.Host == "" || !slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme) {
			return c, fmt.Errorf("URL %d is not of the form nats://HOST:PORT", i+1)
		}
	}
	return c, c.Check()
}

func (a *App) storeConfig() (natsstore.Config, error) {
	if a.NATS != nil {
		config, err := a.NATS.config()
		if err != nil {
			err = fmt.Errorf("nats: %w", err)
		}
		return config, err
	}
	dir := a.DataDir
	if dir == "" {
		if os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
			return natsstore.Config{}, errors.New("under Kubernetes the default store would vanish with the pod, and all usage with it; set nats, or data_dir on a persistent volume")
		}
		dir = filepath.Join(caddy.AppDataDir(), "scanmeter")
	} else if err := expand(&dir); err != nil {
		return natsstore.Config{}, fmt.Errorf("data_dir: %w", err)
	}
	dir, err := filepath.Abs(dir)
	return natsstore.Config{DataDir: dir}, err
}

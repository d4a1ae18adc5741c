package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/scanmeter/scanmeter/integration/internal/rig"
)

var acme = customer{account: "acme"}

func writeFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(rig.Dir(t), "file")
	rig.Must(t, os.WriteFile(path, content, 0o600))
	return path
}

// identity is an nkey.
type identity struct {
	nkeys.KeyPair
	public string
	seed   []byte
}

func newIdentity(t *testing.T, role nkeys.PrefixByte) (id identity) {
	t.Helper()
	var err error
	id.KeyPair, err = nkeys.CreatePair(role)
	rig.Must(t, err)
	id.public, _ = id.PublicKey()
	id.seed, _ = id.Seed()
	return id
}

func (id identity) sign(t *testing.T, claims jwt.Claims) string {
	t.Helper()
	token, err := claims.Encode(id.KeyPair)
	rig.Must(t, err)
	return token
}

// newCertificate makes one for loopback that is its own authority, and returns its files.
func newCertificate(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = rand.Text()
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Must(t, err)
	return writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})), writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
}

// login is a server's demand, with a nats block that fails it and one that meets it.
type login struct {
	jetStream, server string
	wrong, right      string
	inURL             bool // the two are user information in the URL instead
	says              string
	secrets           []string
}

const refusedLogin = "authorization violation"

func operatorLogin(t *testing.T) login {
	operator, system, account := newIdentity(t, nkeys.PrefixByteOperator), newIdentity(t, nkeys.PrefixByteAccount), newIdentity(t, nkeys.PrefixByteAccount)
	claims := jwt.NewAccountClaims(account.public)
	claims.Limits.JetStreamTieredLimits = jwt.JetStreamTieredLimits{"R1": {DiskStorage: 16 << 30, Streams: 5, Consumer: -1}}
	user := newIdentity(t, nkeys.PrefixByteUser)
	credentials := func(issuer identity) string {
		content, err := jwt.FormatUserConfig(issuer.sign(t, jwt.NewUserClaims(user.public)), user.seed)
		rig.Must(t, err)
		return "credentials " + writeFile(t, content)
	}
	return login{
		server: fmt.Sprintf("operator: %s\nsystem_account: %s\nresolver: MEMORY\nresolver_preload {\n%s: %s\n%s: %s\n}",
			operator.sign(t, jwt.NewOperatorClaims(operator.public)), system.public,
			system.public, operator.sign(t, jwt.NewAccountClaims(system.public)), account.public, operator.sign(t, claims)),
		wrong: credentials(newIdentity(t, nkeys.PrefixByteAccount)), right: credentials(account), says: refusedLogin, secrets: []string{string(user.seed)},
	}
}

func TestAWrongLoginIsExplainedAndNotShownAndTheRightOneServes(t *testing.T) {
	t.Parallel()
	user, stranger := newIdentity(t, nkeys.PrefixByteUser), newIdentity(t, nkeys.PrefixByteUser)
	cert, key := newCertificate(t)
	clientCert, clientKey := newCertificate(t)
	const password = "authorization { user: meter, password: right-secret }"
	for name, l := range map[string]login{
		"token":             {server: "authorization { token: right-secret }", wrong: "token wrong-secret", right: "token {env.NATS_SECRET}", says: refusedLogin},
		"password":          {server: password, wrong: "user meter wrong-secret", right: "user meter {env.NATS_SECRET}", says: refusedLogin},
		"password in a URL": {server: password, wrong: "meter:wrong-secret@", right: "meter:{env.NATS_SECRET}@", inURL: true, says: refusedLogin},
		"nkey": {
			server: fmt.Sprintf("authorization { users: [{nkey: %s}] }", user.public), says: refusedLogin,
			wrong: "nkey " + writeFile(t, stranger.seed), right: "nkey " + writeFile(t, user.seed), secrets: []string{string(user.seed), string(stranger.seed)},
		},
		"credentials": operatorLogin(t),
		"TLS":         {server: fmt.Sprintf("tls { cert_file: %q, key_file: %q }", cert, key), wrong: "tls", right: "tls_ca " + cert, says: "certificate"},
		"mutual TLS": {
			server: fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q, verify: true }", cert, key, clientCert),
			wrong:  "tls_ca " + cert, right: fmt.Sprintf("tls_ca %s\ntls_client %s %s", cert, clientCert, clientKey), says: "tls",
		},
		"domain": {jetStream: "domain: hub", wrong: "domain other", right: "domain hub", says: "under this domain"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nats, backend := newNATS(t, 1, ""), rig.NewBackend(t)
			configure(t, nats.Servers[0], l.jetStream, l.server)
			nats.Start()
			with := func(login string) rig.Config {
				c := config(nats.Store(login), backend)
				c.Env = []string{"NATS_SECRET=right-secret"}
				if l.inURL {
					c.Store = "nats nats://" + login + nats.Servers[0].Address
				}
				return c
			}
			n := rig.NewNode(t, with(l.wrong))
			n.Launch()
			rig.Eventually(t, patience, "the log says "+l.says, func() bool {
				_, ours, _ := strings.Cut(n.Log(), "the log cannot be read")
				return strings.Contains(strings.ToLower(ours), l.says)
			})
			n.AwaitLoaded()
			shown := n.Run("status")
			rig.Contains(t, "status", strings.ToLower(shown), l.says)

			rig.Must(t, n.Reload(with(l.right)))
			n.AwaitReady()
			rig.Equal(t, "status", acme.post(n, "/extract").Status, http.StatusOK)
			rig.Equal(t, "standing", acme.standing(t, n), standing{used: 1})
			shown += n.Run("status", "--json") + n.Log()
			for _, secret := range append(l.secrets, "wrong-secret", "right-secret") {
				rig.Equal(t, "a secret is shown", strings.Contains(shown, secret), false)
			}
		})
	}
}

func TestStatusSaysWhyEachServerFailsNow(t *testing.T) {
	t.Parallel()
	nats := newNATS(t, 1, "authorization { token: right-secret }")
	nats.Start()
	down := rig.Address(t)
	hung, err := net.Listen("tcp", rig.Address(t)) // it takes connections, and never greets them
	rig.Must(t, err)
	t.Cleanup(func() { _ = hung.Close() })
	store := strings.Replace(nats.Store("token wrong-secret"), "nats ", fmt.Sprintf("nats nats://%s nats://%s ", down, hung.Addr()), 1)
	n := rig.NewNode(t, config(store, rig.NewBackend(t)))
	n.Launch()
	n.AwaitLoaded()
	rig.Eventually(t, patience, "status names all three causes", func() bool {
		shown := strings.ToLower(n.Run("status"))
		return strings.Contains(shown, refusedLogin) && strings.Contains(shown, down) && strings.Contains(shown, "read tcp "+hung.Addr().String())
	})

	nats.Servers[0].Kill()
	rig.Eventually(t, patience, "status says that the server is down, and no longer that it refuses", func() bool {
		shown := strings.ToLower(n.Run("status"))
		return strings.Contains(shown, nats.Servers[0].Address) && !strings.Contains(shown, refusedLogin)
	})
}

func TestDeploymentsThatStartTogetherShareAClusterAndNothingElse(t *testing.T) {
	t.Parallel()
	nats, backend := newNATS(t, 3, ""), rig.NewBackend(t)
	// One URL leads nowhere, and nothing listens yet at the others.
	store := strings.Replace(nats.Store(), "nats ", "nats nats://"+rig.Address(t)+" ", 1)
	nodes := []*rig.Node{
		rig.NewNode(t, config(store, backend)), rig.NewNode(t, config(store, backend)),
		rig.NewNode(t, config(nats.Store("namespace staging", "replicas 1"), backend)),
	}
	staging := nodes[2]
	for _, n := range nodes {
		n.Launch()
	}
	first := nodes[0]
	rig.Eventually(t, patience, "the log says why", func() bool { return strings.Contains(first.Log(), "requests get 503 until the ledger is ready") })
	first.AwaitLoaded()
	rig.Contains(t, "the log", first.Log(), "not connected to NATS")
	rig.Equal(t, "a public route", acme.get(first, "/health").Status, http.StatusOK)
	rig.Equal(t, "readiness", acme.get(first, "/readyz").Status, http.StatusServiceUnavailable)

	nats.Start()
	for _, n := range nodes {
		n.AwaitReady()
		rig.Equal(t, "status", acme.post(n, "/extract").Status, http.StatusOK)
	}
	awaitQuiet(t, nodes[:2]...)
	awaitQuiet(t, staging)
	js := nats.JetStream()
	for namespace, want := range map[string]struct {
		node           *rig.Node
		used, replicas int
	}{"scanmeter": {first, 2, 3}, "staging": {staging, 1, 1}} {
		rig.Equal(t, namespace+": standing", acme.standing(t, want.node), standing{used: int64(want.used)})
		rig.Equal(t, namespace+": events", len(readEvents(t, js, namespace)), want.used)
		s := awaitStatus(t, want.node, "there is no warning", func(s status) bool { return len(s.Warnings) == 0 })
		rig.Equal(t, "streams", len(s.NATS.Streams), 6)
		for _, stream := range s.NATS.Streams {
			rig.Contains(t, "a stream's name", stream.Name, namespace+"_")
			rig.Equal(t, stream.Name+": replicas", [2]int{stream.Replicas, stream.Current}, [2]int{want.replicas, want.replicas})
		}
	}

	leader := nats.Leader(js, logStream)
	for _, s := range nats.Servers {
		if s != leader {
			s.Stop()
			break
		}
	}
	awaitStatus(t, first, "it warns of the lost replica", func(s status) bool { return s.warns("has 2 of 3 replicas") })
}

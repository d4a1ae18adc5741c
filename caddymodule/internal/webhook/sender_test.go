package webhook

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var message = Message{ID: "msg_1", Body: []byte(`{"status":"succeeded"}`)}

func serve(t *testing.T, h http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server
}

// send puts a token into every part of the URL that may hold one, and checks
// that no error repeats it.
func send(t *testing.T, s *Sender, base string) error {
	t.Helper()
	err := s.Send(t.Context(), strings.Replace(base, "://", "://token:token@", 1)+"/token?token", []Secret{NewSecret()}, message)
	if err != nil && strings.Contains(err.Error(), "token") {
		t.Errorf("the error repeats the URL: %v", err)
	}
	return err
}

func TestAReceiverCanVerifyTheMessage(t *testing.T) {
	secret := NewSecret()
	verifier, err := standardwebhooks.NewWebhook(string(secret))
	if err != nil {
		t.Fatal(err)
	}
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		user, password, _ := r.BasicAuth()
		got := strings.Join([]string{r.Method, r.RequestURI, user, password, r.Header.Get("Content-Type"), r.Header.Get("webhook-id"), string(body)}, " ")
		if want := `POST /hook?a=1 u p application/json msg_1 {"status":"succeeded"}`; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if verifier.Verify(body, r.Header) != nil {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	url := strings.Replace(server.URL, "://", "://u:p@", 1) + "/hook?a=1"
	for _, s := range []*Sender{NewTrustedSender(), NewSender(allowing("127.0.0.0/8", "::1/128"))} {
		for _, secrets := range [][]Secret{{secret}, {secret, NewSecret()}, {NewSecret(), NewSecret(), secret}} {
			if err := s.Send(t.Context(), url, secrets, message); err != nil {
				t.Errorf("with %d secrets: %v", len(secrets), err)
			}
		}
		if err := s.Send(t.Context(), url, []Secret{NewSecret()}, message); !errors.Is(err, StatusError{http.StatusUnauthorized}) {
			t.Errorf("with another secret: got %v", err)
		}
		if err := s.Send(t.Context(), url, []Secret{""}, message); !errors.Is(err, standardwebhooks.ErrEmptySecret) {
			t.Errorf("with no secret: got %v", err)
		}
	}
}

func TestTheRuleHoldsWhenDialling(t *testing.T) {
	server := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the receiver was reached") })
	for _, base := range []string{server.URL, strings.Replace(server.URL, "127.0.0.1", "localhost", 1)} {
		if err := send(t, NewSender(Policy{}), base); !errors.Is(err, ErrAddressRefused) {
			t.Errorf("%s: got %v", base, err)
		}
	}
}

func TestOnly2xxSucceedsAndNoRedirectIsFollowed(t *testing.T) {
	for _, status := range []int{200, 204, 299, 301, 302, 307, 308, 404, 410, 500} {
		var calls atomic.Int32
		server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			w.Header().Set("Location", "/token")
			w.WriteHeader(status)
		})
		var want error
		if status >= 300 {
			want = StatusError{status}
		}
		if err := send(t, NewTrustedSender(), server.URL); !errors.Is(err, want) || calls.Load() != 1 {
			t.Errorf("%d: got %v after %d calls", status, err, calls.Load())
		}
	}
}

func TestASilentReceiverTimesOut(t *testing.T) {
	server := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	s := NewTrustedSender()
	s.timeout = 50 * time.Millisecond
	if err := send(t, s, server.URL); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestAHugeAnswerIsNotReadToItsEnd(t *testing.T) {
	finished := make(chan bool, 1)
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		var err error
		for i, chunk := 0, make([]byte, 1<<20); i < 256 && err == nil; i++ {
			_, err = w.Write(chunk)
		}
		finished <- err == nil
	})
	if err := send(t, NewTrustedSender(), server.URL); err != nil || <-finished {
		t.Errorf("got %v, or the whole answer was read", err)
	}
}

func TestFailuresNameTheirCause(t *testing.T) {
	echo := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, r.RequestURI+"\r\n\r\n")
			conn.Close()
		}
	})
	selfSigned := httptest.NewUnstartedServer(http.NotFoundHandler())
	selfSigned.Config.ErrorLog = log.New(io.Discard, "", 0)
	selfSigned.StartTLS()
	defer selfSigned.Close()

	for base, want := range map[string]string{
		echo.URL:       "no valid HTTP answer",
		selfSigned.URL: "certificate",
		strings.Replace(echo.URL, "http", "https", 1): "does not speak TLS",
		strings.Replace(echo.URL, "http", "ftp", 1):   "must start with http://",
	} {
		if err := send(t, NewTrustedSender(), base); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", base, err, want)
		}
	}
}

package logguard

import (
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

func TestRedactHeader(t *testing.T) {
	const long = "0123456789abcdef"
	hidden := []string{placeholder}
	tests := map[string]struct{ in, want http.Header }{
		"no secret": {http.Header{"Accept": {"*/*"}}, http.Header{"Accept": {"*/*"}}},
		"spellings": {
			http.Header{"X-Api-Key": {"a", "b"}, "x_api.key": {"c"}, "HTTP_X_API_KEY": {"d"}, "X-Api-Keys": {"e"}},
			http.Header{"X-Api-Key": hidden, "x_api.key": hidden, "HTTP_X_API_KEY": hidden, "X-Api-Keys": {"e"}},
		},
		"a copy under another name": {
			http.Header{"Authorization": {"Bearer " + long}, "X-Copy": {"key=" + long}, "X-Other": {"Bearer"}},
			http.Header{"Authorization": hidden, "X-Copy": hidden, "X-Other": {"Bearer"}},
		},
		"a short key hides nothing else": {
			http.Header{"X-Api-Key": {"curl"}, "User-Agent": {"curl/8"}},
			http.Header{"X-Api-Key": hidden, "User-Agent": {"curl/8"}},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			before := test.in.Clone()
			if got := secrets.redact(test.in); !reflect.DeepEqual(got, test.want) {
				t.Errorf("got %v, want %v", got, test.want)
			}
			if !reflect.DeepEqual(test.in, before) {
				t.Errorf("the request's own header became %v", test.in)
			}
		})
	}
}

func TestUnexpectedInternalsAreAnError(t *testing.T) {
	for _, field := range []string{"missing", "name"} {
		if err := guardField(new(caddyhttp.Server), field); err == nil || !strings.Contains(err.Error(), "version of Caddy") {
			t.Errorf("field %s: got %v", field, err)
		}
	}
}

func TestRedactOutsideAServerIsAnError(t *testing.T) {
	if err := Redact(caddy.Context{Context: t.Context()}, "X-Token"); err == nil {
		t.Error("got no error")
	}
}

// BenchmarkRequest compares the logging that Caddy does for a proxied request.
func BenchmarkRequest(b *testing.B) {
	r := httptest.NewRequest(http.MethodPost, "/", nil)
	r.Header = http.Header{"X-Api-Key": {strings.Repeat("k", 48)}, "Accept": {"*/*"}, "User-Agent": {"curl/8"}, "Content-Type": {"image/png"}}
	request := zap.Object("request", caddyhttp.LoggableHTTPRequest{Request: r})
	stock := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.AddSync(io.Discard), zap.InfoLevel))
	for name, logger := range map[string]*zap.Logger{"stock": stock, "guarded": guarded(stock)} {
		b.Run("silent/"+name, func(b *testing.B) {
			for b.Loop() {
				logger.With(zap.String("upstream", "ocr"), request).Debug("upstream roundtrip")
			}
		})
		b.Run("access/"+name, func(b *testing.B) {
			for b.Loop() {
				logger.WithLazy(request).Info("handled request", zap.Int("status", http.StatusOK))
			}
		})
	}
}

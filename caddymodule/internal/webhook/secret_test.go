package webhook

import (
	"strings"
	"testing"
)

func TestNewSecretsDifferAndParse(t *testing.T) {
	s := NewSecret()
	if got, err := ParseSecret(string(s)); got != s || err != nil || s == NewSecret() || !strings.HasPrefix(string(s), "whsec_") {
		t.Fatalf("%q parsed as %q, %v", s, got, err)
	}
}

func TestParseSecret(t *testing.T) {
	shortest := strings.Repeat("QUJD", 8)
	for _, text := range []string{shortest, "whsec_" + shortest, " whsec_" + shortest + "\n"} {
		if got, err := ParseSecret(text); string(got) != "whsec_"+shortest || err != nil {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"":                    "empty",
		"whsec_\n":            "empty",
		shortest + "!":        "not base64",
		shortest[4:] + "QUI=": "23 bytes",
	} {
		if _, err := ParseSecret(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "QUJD") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

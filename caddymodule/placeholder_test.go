package caddymodule

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

func TestASecretsFileIsReadAsEditorsSaveIt(t *testing.T) {
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(hush + "\r\n")
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	path := filepath.Join(t.TempDir(), "secret")
	placeholder := "{file." + path + "}"
	for text, want := range map[string]string{
		hush: hush, hush + "\n": hush, hush + "\r\n\r\n": hush, hush + "\r": hush, "\ufeff" + hush + "\r\n": hush,
		utf16(unicode.LittleEndian): hush, utf16(unicode.BigEndian): hush,
		" " + hush + " \t\n":     " " + hush + " \t", // a password may have spaces, and a token may not
		"\n " + hush + " \t\n\n": "\n " + hush + " \t",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		value := "Bearer " + placeholder
		if err := expand(&value); err != nil || value != "Bearer "+want {
			t.Errorf("%q is read as %q: %v", text, value, err)
		}
		digest, err := APIToken{Token: placeholder}.digest()
		if err != nil || digest != admin.DigestToken(hush) {
			t.Errorf("%q is read as another token: %v", text, err)
		}
	}
}

func TestAPlaceholderWithoutAValueSaysWhy(t *testing.T) {
	t.Setenv("BLANK", "")
	folder := t.TempDir()
	for value, cause := range map[string]string{
		"{env.BLANK}": "is empty", "{file." + os.DevNull + "}": "is empty",
		"{file." + folder + "/none}": "no such file", "a {file." + folder + "} b": "is a directory",
	} {
		if err := expand(new(value)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", value, err, cause)
		}
	}
}

func TestASecretsFileIsReadWholeOrRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "secret")
	largest := hush + strings.Repeat("\n", maxSecretFile-len(hush))
	for text, refused := range map[string]bool{largest: false, largest + "x": true} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := APIToken{Token: "{file." + path + "}"}.digest()
		if (err != nil) != refused || refused && !strings.Contains(err.Error(), "larger than 1 MiB") {
			t.Errorf("a file of %d bytes: got %v", len(text), err)
		}
	}
}

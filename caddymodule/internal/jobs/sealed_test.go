package jobs

import (
	"bytes"
	"context"
	"encoding/hex"
	"io"
	"testing"
)

// oneFile gives the same content under any name.
type oneFile struct {
	Files
	content []byte
}

func (f oneFile) Open(context.Context, string) (io.Reader, int64, error) {
	return bytes.NewReader(f.content), int64(len(f.content)), nil
}

func TestAStoredAnswerOpensOnlyWithItsSecretUnderItsName(t *testing.T) {
	stored, _ := hex.DecodeString("20002c00a814d70d492e3a2779b8fcbf54928c4d0098f83376b9d3e543aedd5d87465cb7b65f9bd835c5e91ca2cc9e57ff90e19010493098df27d5cdbc0f1f78ab7eae30de6480d8dae3744a64")
	secret := Secret{1, 2, 3}
	fingerprint := secret.Fingerprint()
	file, err := open(t.Context(), sealedFiles{oneFile{content: stored}, secret}, "name")
	if err != nil {
		t.Fatal(err)
	}
	if body, err := io.ReadAll(file.Body); err != nil || string(body) != "text" || file.Size != 4 || file.Status != 201 {
		t.Errorf("got status %d and %q of size %d, with error %v", file.Status, body, file.Size, err)
	}
	for what, test := range map[string]struct {
		secret Secret
		name   string
	}{
		"another secret": {Secret{1, 2, 4}, "name"}, "another name": {secret, "other"},
		"the fingerprint": {Secret(append(fingerprint[:], make([]byte, 16)...)), "name"},
	} {
		if _, err := open(t.Context(), sealedFiles{oneFile{content: stored}, test.secret}, test.name); err == nil {
			t.Errorf("it opens with %s", what)
		}
	}
}

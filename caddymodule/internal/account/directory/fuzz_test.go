package directory

import (
	"bytes"
	"net/url"
	"strings"
	"testing"
)

func FuzzAPageIsRefusedOrHasWholeRecordsAndCanBeStoredAgain(f *testing.F) {
	hash := `"` + strings.Repeat("ab", 32) + `"`
	for _, seed := range []string{
		`{"version":1,"revision":3,"accounts":{"acme":{"id":"acme","plan":"p","created":"2027-01-01T00:00:00Z","families":{"key_1":{"scans":5}},"notifications":{"thresholds":["80%"]}}}}`,
		`{"version":1,"keys":{` + hash + `:{"account":"acme","created":"2027-01-01T00:00:00Z"}}}`,
		`{"keys":{` + hash + `:null}}`, `{"accounts":{"acme":null}}`, `{"version":2}`, "",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := decodePage(data, 1, nil)
		if err != nil {
			return
		}
		for id, record := range p.Accounts {
			if record == nil {
				t.Fatalf("account %q has no record", id)
			}
		}
		for hash, key := range p.Keys {
			if key.Hash != hash {
				t.Fatalf("key %s is found under %s", key.Hash.ID(), hash.ID())
			}
		}
		stored, err := p.encodeNext()
		if err != nil {
			return // the write fails, and says why
		}
		again, err := decodePage(stored, 2, nil)
		if err != nil {
			t.Fatalf("%s is stored as %s: %v", data, stored, err)
		}
		again.Revision = p.Revision
		if second, _ := again.encodeNext(); !bytes.Equal(second, stored) {
			t.Errorf("%s is stored as %s, and then as %s", data, stored, second)
		}
	})
}

func FuzzAKeyIsFoundByItsIDAndNoticedInAURL(f *testing.F) {
	for _, seed := range []string{"smk_a+b/c=%41", "12345678", "key_0123456789abcdef", "with space"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		key := Secret(text)
		if start, err := key.Hash().ID().prefix(); err != nil || keyPage(start) != keyPage(key.Hash()) {
			t.Errorf("the id of %q leads to another page: %v", text, err)
		}
		if start, err := KeyID(text).prefix(); err == nil && !strings.EqualFold(string(start.ID()), text) {
			t.Errorf("%q is read as the id %s", text, start.ID())
		}
		if key.Check() != nil || len(key) < MinKey {
			return
		}
		for _, spelling := range []string{text, url.PathEscape(text), url.QueryEscape(text)} {
			if !key.AppearsIn("/hook?token="+spelling) || !key.AppearsIn("/hook?share=100%&token="+spelling) {
				t.Errorf("%q is not noticed as %s", text, spelling)
			}
		}
	})
}

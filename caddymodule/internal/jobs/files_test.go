package jobs

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/backend"
)

const latin1Name = "attachment; filename=M\xfcller.pdf"

func FuzzAFileIsReadAsItWasWritten(f *testing.F) {
	f.Add("/edits?a=b", "text/plain", "scan")
	f.Add("/edits?name=M\xfcller", latin1Name, "\n{}\n")
	f.Add("", "\u2028\n\"", "")
	f.Fuzz(func(t *testing.T, uri, value, body string) {
		head := Head{Version: fileVersion, URI: uri, Header: http.Header{"A": {"first", value}, "B": {"other"}}}
		plain, sealed := &memory{files: map[string][]byte{}}, sealedFiles{&memory{files: map[string][]byte{}}, Secret{1}}
		for _, files := range []Files{plain, sealed} {
			if _, err := put(t.Context(), files, "name", head, strings.NewReader(body)); err != nil {
				t.Fatal(err)
			}
			file, err := open(t.Context(), files, "name")
			if err != nil {
				t.Fatal(err)
			}
			read, err := io.ReadAll(file.Body)
			if err != nil || string(read) != body || file.Size != int64(len(body)) || !reflect.DeepEqual(file.Head, head) {
				t.Errorf("got %#v and %q of size %d (%v)", file.Head, read, file.Size, err)
			}
		}
	})
}

func FuzzAnyFileIsReadOrIsLostOrNewer(f *testing.F) {
	for _, seed := range []string{"", "no line", "null\n", `{"version":1}` + "\nbody", `{"version":1,"raw_header":{"A":["/A=="]}}` + "\n", `{"version":2,"header":7}` + "\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		file, err := open(t.Context(), oneFile{content: content}, "name")
		if errors.Is(err, ErrLost) || errors.Is(err, quota.ErrNewer) && bytes.ContainsAny(content, "0123456789") {
			return
		}
		if err != nil {
			t.Fatalf("the error %q does not say that the file is damaged", err)
		}
		_, want, _ := bytes.Cut(content, []byte("\n"))
		if body, _ := io.ReadAll(file.Body); !bytes.Equal(body, want) || file.Size != int64(len(want)) || file.Header == nil {
			t.Errorf("got %+v and %q", file, body)
		}
	})
}

func FuzzAChangedOrCutAnswerIsNeverReadAsWhole(f *testing.F) {
	f.Add("text", uint(0), byte(1))
	f.Add("text", uint(2), byte(0))
	f.Add(strings.Repeat("x", 64<<10), uint(64<<10+32), byte(0)) // cut after the first piece
	f.Fuzz(func(t *testing.T, body string, at uint, flip byte) {
		store := &memory{files: map[string][]byte{}}
		size, err := put(t.Context(), sealedFiles{store, Secret{1}}, "name", Head{Status: 200}, strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		stored, at := store.files["name"], at%uint(size)
		stored[at] ^= flip
		if flip == 0 {
			stored = stored[:at]
		}
		file, err := open(t.Context(), sealedFiles{oneFile{content: stored}, Secret{1}}, "name")
		if err == nil {
			_, err = io.ReadAll(file.Body)
		}
		if err == nil {
			t.Errorf("it is read with byte %d of %d changed by %d", at, size, flip)
		}
	})
}

func FuzzAFilesNameLeadsBackToItsRecord(f *testing.F) {
	f.Add("", "")
	f.Add("a request", "a digest")
	f.Add(uuid.Max.String()+"_"+strings.Repeat("ab", 40), "\xff")
	f.Fuzz(func(t *testing.T, text, digest string) {
		var made quota.AnswerID
		copy(made.Request[:], text)
		copy(made.Digest[:], digest)
		// The text also stands for the name of a file that is not ours.
		for _, id := range []quota.AnswerID{made, parseAnswerName(text)} {
			if parseAnswerName(answerName(id)) != id {
				t.Errorf("%s is taken for another answer", answerName(id))
			}
		}
		for _, id := range []quota.RequestID{made.Request, JobOf(text)} {
			if JobOf(uploadName(id)) != id || JobOf(resultName(id, 5)) != id {
				t.Errorf("the files of %s are taken for another job's", id)
			}
		}
	})
}

func TestAJobKeepsHeadersThatAreNotUTF8(t *testing.T) {
	echo := func(*node) backend.Func {
		return func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set("Content-Disposition", r.Header.Get("Content-Disposition")+"; "+r.URL.RawQuery)
			return succeed(w, r)
		}
	}
	withNode(t, echo, func(n *node) {
		id := n.submitHead(Head{Header: http.Header{"Content-Disposition": {latin1Name}}, URI: route + "?by=J\xf6rg", Timeout: time.Minute})
		n.expect(5*time.Second, id, quota.JobSucceeded, "", 1)
		result, err := n.store.OpenResult(n.t.Context(), new(n.job(id)))
		n.must(err)
		if got := result.Header.Get("Content-Disposition"); got != latin1Name+"; by=J\xf6rg" {
			t.Errorf("the result has %q", got)
		}
	})
}

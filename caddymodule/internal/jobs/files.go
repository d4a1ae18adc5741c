// Package jobs stores the requests of queued jobs, runs them on whichever node
// claims them, keeps their answers, and deletes both when their time is up.
// It also keeps the answers to requests with an Idempotency-Key, for their repeats.
package jobs

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/verdict"
)

var (
	// ErrNoFile means that the store answered, and did not give the whole file. Unless
	// the error is also ErrLost this may pass, as when the store is short of open files.
	ErrNoFile = errors.New("the stored file cannot be read")
	// ErrLost is the ErrNoFile that is known to last.
	ErrLost = fmt.Errorf("%w: it is missing or damaged", ErrNoFile)
)

// Files is storage that all nodes share. Names are of letters, digits, - and _, and each is written once.
type Files interface {
	// Put may leave a part behind when it fails, which List shows and Delete removes.
	Put(ctx context.Context, name string, content io.Reader) (size int64, err error)
	// Open and the reader fail with ErrNoFile or ErrLost.
	Open(ctx context.Context, name string) (content io.Reader, size int64, err error)
	Delete(ctx context.Context, name string) error
	List(ctx context.Context) ([]string, error)
	// Space returns the bytes stored, and their limit or 0.
	Space(ctx context.Context) (used, limit int64, err error)
}

// AnswerFiles is the storage of kept answers. A node may lack it, and then every
// call that needs it fails with an error that is both ErrFull and ErrNoFile.
type AnswerFiles interface {
	Files
	// Reserve sets the storage up, and gives it size bytes if it has no size yet. With raise it also raises a smaller size.
	Reserve(ctx context.Context, size int64, raise bool) error
	// Free returns how many more bytes answers may take, if all of them are to stay within size.
	Free(ctx context.Context, size int64) (int64, error)
}

const fileVersion = 1

// Head is the first line of a job's file or a kept answer, in JSON. The body follows.
type Head struct {
	Version int         `json:"version"`
	Header  http.Header `json:"header"`

	// Of a request.
	Host       string `json:"host,omitempty"`
	URI        string `json:"uri,omitempty"`
	RemoteAddr string `json:"remote_addr,omitempty"`
	TLS        bool   `json:"tls,omitempty"`
	// Timeout bounds one attempt, from its start to the backend's last byte.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Rule is the rule of the route that the job was submitted to. If it is nil, the handler's own applies.
	Rule *verdict.Spec `json:"rule,omitempty"`
	// Files is the number of documents in the request, where the rule counts them.
	Files verdict.FileCounts `json:"files,omitempty"`

	// Of an answer.
	Status int `json:"status,omitempty"`
	// Removed names the headers that a kept answer takes away. See [Answer].
	Removed []string `json:"removed,omitempty"`
}

// storedHead is a Head as it is written. HTTP allows bytes that are not UTF-8, as in a file name in Latin-1, and a
// JSON string would spoil them. So a header or URI that has any is written once more, as bytes.
type storedHead struct {
	Head
	RawHeader map[string][][]byte `json:"raw_header,omitempty"`
	RawURI    []byte              `json:"raw_uri,omitempty"`
}

func (h Head) stored() storedHead {
	h.Version = fileVersion
	s := storedHead{Head: h, RawHeader: map[string][][]byte{}}
	if !utf8.ValidString(h.URI) {
		s.RawURI = []byte(h.URI)
	}
	for name, values := range h.Header {
		if utf8.ValidString(strings.Join(values, " ")) {
			continue
		}
		for _, value := range values {
			s.RawHeader[name] = append(s.RawHeader[name], []byte(value))
		}
	}
	return s
}

// head returns the Head that was stored. Its Header is never nil.
func (s storedHead) head() Head {
	h := s.Head
	h.URI = cmp.Or(string(s.RawURI), h.URI)
	if h.Header == nil {
		h.Header = http.Header{}
	}
	for name, values := range s.RawHeader {
		h.Header[name] = make([]string, len(values))
		for i, value := range values {
			h.Header[name][i] = string(value)
		}
	}
	return h
}

// File is a stored request or answer.
type File struct {
	Head
	Body io.Reader
	Size int64 // of the body
}

func uploadName(id quota.RequestID) string { return id.String() + "_upload" }

func resultName(id quota.RequestID, attempt int) string {
	return id.String() + "_result_" + strconv.Itoa(attempt)
}

// FileOf names the one file that a job needs to run or be read, or "".
func FileOf(job *quota.Job) string {
	switch {
	case job.HasResult, job.Settling:
		return resultName(job.ID, job.Attempt)
	case !job.Status.Ended():
		return uploadName(job.ID)
	}
	return ""
}

func put(ctx context.Context, files Files, name string, head Head, body io.Reader) (int64, error) {
	line, err := json.Marshal(head.stored())
	if err != nil {
		return 0, err
	}
	return files.Put(ctx, name, io.MultiReader(bytes.NewReader(append(line, '\n')), body))
}

// open reads a file's head. A file that the store gives whole, and that does not start with one, is an ErrLost.
func open(ctx context.Context, files Files, name string) (*File, error) {
	content, size, err := files.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	body := bufio.NewReader(content)
	line, err := body.ReadBytes('\n')
	if errors.Is(err, io.EOF) && int64(len(line)) == size {
		return nil, fmt.Errorf("%s: %w", name, ErrLost)
	}
	if err != nil {
		return nil, err
	}
	var stored storedHead
	err = json.Unmarshal(line, &stored)
	switch {
	case stored.Version > fileVersion: // its other members may have changed their types
		return nil, fmt.Errorf("%s: %w", name, quota.ErrNewer)
	case err != nil || stored.Version != fileVersion:
		return nil, fmt.Errorf("%s: %w", name, ErrLost)
	}
	return &File{Head: stored.head(), Body: body, Size: size - int64(len(line))}, nil
}

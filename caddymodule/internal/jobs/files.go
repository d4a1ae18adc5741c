// Package jobs stores the requests of queued jobs, runs them on whichever node
// claims them, keeps their answers, and deletes both when their time is up.
// It also keeps the answers to requests with an Idempotency-Key, for their repeats.
package jobs

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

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
	head.Version = fileVersion
	line, err := json.Marshal(head)
	if err != nil {
		return 0, err
	}
	return files.Put(ctx, name, io.MultiReader(bytes.NewReader(append(line, '\n')), body))
}

func open(ctx context.Context, files Files, name string) (*File, error) {
	content, size, err := files.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	body := bufio.NewReader(content)
	line, err := body.ReadBytes('\n')
	if err != nil {
		return nil, err
	}
	file := &File{Body: body, Size: size - int64(len(line))}
	if err := json.Unmarshal(line, &file.Head); err != nil {
		return nil, fmt.Errorf("%s: %w", name, ErrLost)
	}
	if file.Version != fileVersion {
		return nil, fmt.Errorf("%s: %w", name, quota.ErrNewer)
	}
	return file, nil
}

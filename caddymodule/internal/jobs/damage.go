package jobs

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
)

const (
	// lostUploadShown is how long a node's status names a job that failed there because its upload was lost.
	lostUploadShown = time.Hour

	uploadsSubject problem.Subject = "job uploads"
)

// Verify reads a file to its end. It fails with ErrNoFile unless the file is whole.
func Verify(ctx context.Context, files Files, name string) error {
	content, _, err := files.Open(ctx, name)
	if err == nil {
		_, err = io.Copy(io.Discard, content)
	}
	return err
}

// JobOf returns the id of the job that a file belongs to.
func JobOf(name string) quota.RequestID {
	prefix, _, _ := strings.Cut(name, "_")
	id, _ := uuid.Parse(prefix) // a name that is not ours gives an id that no job has
	return id
}

// StoredFile names the file that the store must hold for a job, or "". It is [FileOf],
// but for an upload that is still being stored.
func StoredFile(job *quota.Job) string {
	if job.Status == quota.JobStoring {
		return ""
	}
	return FileOf(job)
}

// IsDamaged reports whether this node has found that a job's file cannot be read.
func (s *Store) IsDamaged(job *quota.Job) bool { return s.patrol.IsDamaged(StoredFile(job)) }

// Patrol looks for jobs whose files cannot be read and reports them, until ctx ends.
func (s *Store) Patrol(ctx context.Context) {
	s.patrol.Run(ctx, s.shelf().patrolConfig(s.Problems, "job files", describeDamage))
}

func describeDamage(names []string) (what, remedy string) {
	ids := make([]quota.RequestID, len(names))
	for i, name := range names {
		ids[i] = JobOf(name)
	}
	return fmt.Sprintf("the upload or result of %s cannot be read (%s)", words.Count(len(ids), "job"), words.Some(ids)),
		`if NATS is short of open files this ends when it has them again, and otherwise run "restore --repair FILE" with a backup that has the file, ` +
			`or "refund" the job and use "backup --partial" until it expires, 24 hours after its end`
}

// lostUploads are the jobs that have lately failed on this node because their uploads were lost.
// Such a job needs no file any more, so the patrol does not show it.
type lostUploads struct {
	mu   sync.Mutex
	jobs []quota.RequestID
	last time.Time
}

func (s *Store) reportLostUpload(id quota.RequestID) {
	s.lost.mu.Lock()
	defer s.lost.mu.Unlock()
	s.lost.jobs, s.lost.last = append(s.lost.jobs, id), time.Now()
	s.Problems.Report(problem.Problem{
		Subject: uploadsSubject,
		What:    fmt.Sprintf("%s failed, free, because the stored upload was missing or damaged (%s)", words.Count(len(s.lost.jobs), "job"), words.Some(s.lost.jobs)),
		Remedy:  "check the disk of NATS, and have the client submit again; this warning ends after an hour",
	})
}

// forgetLostUploads ends their problem once it has been shown for long enough.
func (s *Store) forgetLostUploads() {
	s.lost.mu.Lock()
	defer s.lost.mu.Unlock()
	if time.Since(s.lost.last) > lostUploadShown {
		s.lost.jobs = nil
		s.Problems.Clear(uploadsSubject)
	}
}

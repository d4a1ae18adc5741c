// Package backup copies all that a store holds into one file, and that file into an empty store.
//
// The file is a tar archive under gzip. Its members come in this order:
//
//	scanmeter-backup.json   the manifest, with the format's version
//	ledger                  a snapshot of the ledger
//	jobs/NAME               the uploads and results of the snapshot's jobs
//	answers/NAME            its kept answers, encrypted as they are in the store
//	accounts/N, keys/N      the directory, as JSON arrays
//	events/N                a message of the usage stream: a line of JSON, then its batch
//	end.json                counts, and the SHA-256 of every name and content before it
package backup

import (
	"errors"
	"fmt"
	"hash"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// Version numbers the layout of the file. The ledger's snapshot in it names its own format.
const Version = 1

const (
	manifestName = "scanmeter-backup.json"
	ledgerName   = "ledger"
	jobsName     = "jobs"
	answersName  = "answers"
	accountsName = "accounts"
	keysName     = "keys"
	eventsName   = "events"
	endName      = "end.json"

	// MaxSnapshot is the size of the largest ledger that a backup can hold.
	MaxSnapshot = 1 << 30
	// maxRecords bounds the other members that are read whole.
	maxRecords = 16 << 20
	// maxBatch bounds a batch of events, so that it fits a NATS message.
	maxBatch = 1000 << 10
)

var (
	// ErrForeign means that a file was never a backup.
	ErrForeign = errors.New("the file is not a Scanmeter backup")
	// ErrDamaged means that a backup is not as it was written.
	ErrDamaged = errors.New("the backup is cut off or damaged")
	// ErrNewer means that a backup has a format that this release does not know.
	ErrNewer = errors.New("the backup was written by a newer release of Scanmeter; upgrade, then restore it")
)

type manifest struct {
	Version int       `json:"version"`
	Taken   time.Time `json:"taken"`
}

// Summary is what a backup holds.
type Summary struct {
	Taken     time.Time         `json:"taken"`
	Accounts  int               `json:"accounts"`
	Keys      int               `json:"keys"`
	Events    int               `json:"events"`
	LastEvent quota.EventNumber `json:"last_event"`
	Jobs      int               `json:"jobs"`
	JobFiles  int               `json:"job_files"`
	Answers   int               `json:"answers"`
	// Warnings name what the operator should know, though the operation succeeded.
	Warnings []string `json:"warnings"`
	// Lacks names what could not be read. Only a partial backup has any.
	Lacks []string `json:"lacks,omitempty"`
}

// maxListed bounds a list of what is lost, so that a summary stays within maxRecords.
const maxListed = 10_000

// bounded cuts a list of sentences at maxListed, and says how many are left out.
func bounded(list []string) []string {
	if len(list) <= maxListed {
		return list
	}
	return append(list[:maxListed], fmt.Sprintf("and %d more", len(list)-maxListed))
}

// ending is the last member.
type ending struct {
	Summary Summary `json:"summary"`
	SHA256  []byte  `json:"sha256"`
}

// keyRecord is a key together with its hash, which the key's own JSON leaves out.
type keyRecord struct {
	Hash directory.KeyHash `json:"sha256"`
	directory.Key
}

// batchHead is the first line of an events member.
type batchHead struct {
	Shard events.Shard `json:"shard"`
	Mark  events.Mark  `json:"mark"`
}

const ledgerStage = "ledger"

// Progress is given the name of a stage, and returns the function to which that stage reports.
type Progress func(stage string) func(done, total int)

// digestHead adds a member's name and size to the checksum, ahead of its content.
func digestHead(digest hash.Hash, name string, size int64) {
	fmt.Fprintf(digest, "%s\n%d\n", name, size)
}

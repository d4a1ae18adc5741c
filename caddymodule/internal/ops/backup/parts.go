package backup

import (
	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// Store is the part of the store that holds jobs' files and usage events.
type Store interface {
	JobFiles() jobs.Files
	Usage() events.Stream
	// CheckDescriptors fails if the store seems unable to open a file.
	CheckDescriptors() error
}

// Parts are the parts of a node that a backup is taken from, or restored into.
type Parts struct {
	Ledger    *ledger.Ledger
	Directory *directory.Directory
	Store     Store
}

package backup

import (
	"slices"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/jobs"
	"github.com/scanmeter/scanmeter/caddymodule/internal/usage/events"
)

// Store is the part of the store that holds jobs' files, kept answers and usage events.
type Store interface {
	JobFiles() jobs.Files
	AnswerFiles() jobs.AnswerFiles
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

// folder is the members of a backup that are stored files of one kind.
type folder struct {
	jobs.Kind
	name  string // which starts each member's name
	title string // for operators
	in    func(Store) jobs.Files
}

var (
	jobsFolder    = &folder{jobs.JobFile{}, jobsName, "job files", Store.JobFiles}
	answersFolder = &folder{jobs.AnswerFile{}, answersName, "kept answers", func(s Store) jobs.Files { return s.AnswerFiles() }}
	folders       = []*folder{jobsFolder, answersFolder}
)

// filesOf names, in order, the folder's files that belong to a backup's ledger.
func (f *folder) filesOf(of jobs.Records) []string {
	return slices.Sorted(slices.Values(f.Required(of)))
}

package cli

import (
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/ops/admin"
)

// progressEvery is the time between two lines of one stage.
const progressEvery = 2 * time.Second

// progress returns a function that writes a long operation's steps to standard error, in whole
// lines so that they suit a log too. It writes nothing for quietFor, so a quick operation stays silent.
func (s *session) progress(quietFor time.Duration) func(admin.Step) {
	begun := time.Now()
	var stage string
	var written time.Time
	return func(step admin.Step) {
		if time.Since(begun) < quietFor || step.Stage == stage && time.Since(written) < progressEvery {
			return
		}
		switch {
		case step.Stage != stage:
			fmt.Fprintf(s.errOut, "%s…\n", step.Stage)
		case step.Total > 0:
			fmt.Fprintf(s.errOut, "%s: %d%%\n", step.Stage, min(100, 100*step.Done/step.Total))
		default:
			fmt.Fprintf(s.errOut, "%s: %d\n", step.Stage, step.Done)
		}
		stage, written = step.Stage, time.Now()
	}
}

package directory

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/problem"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
)

// surveyEvery is how often a node reads every stored page, to find damage.
const surveyEvery = 10 * time.Minute

// Patrol looks for damaged pages and reports them to board, until ctx ends.
func (d *Directory) Patrol(ctx context.Context, board *problem.Board) {
	d.patrol.Run(ctx, problem.PatrolConfig[quota.Page]{
		Board: board, Subject: "directory", Every: surveyEvery, AfterOutage: true,
		Ready: d.ledger.Ready, Survey: d.survey, Describe: describeDamage,
		Look: func(ctx context.Context, number quota.Page) (bool, error) {
			_, err := d.readOnce(ctx, number, nil)
			if errors.Is(err, ErrDamaged) {
				return false, nil
			}
			return err == nil, err
		},
	})
}

func describeDamage(pages []quota.Page) (what, remedy string) {
	return fmt.Sprintf("%s of the directory cannot be read (%s), so the accounts and keys there get 503", words.Count(len(pages), "page"), words.Some(pages)),
		`if NATS is short of open files this ends when it has them again, and otherwise run "restore --repair FILE" with the newest backup, or with one from "backup --partial"`
}

// survey reads every page that is stored or should be, and returns the damaged ones.
//
// It also announces the revisions that the ledger lacks: those of a store that a release
// without revisions wrote, and those whose writer died before it could announce them.
func (d *Directory) survey(ctx context.Context) ([]quota.Page, error) {
	stored := map[quota.Page]quota.Revision{}
	damaged, err := d.scanPastDamage(ctx, pageRange(0, pageCount), func(number quota.Page, p *page) error {
		stored[number] = p.Revision
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, number := range damaged {
		stored[number] = 1 // all that is known of it is that it exists
	}
	var unannounced []quota.PageRevision
	for number, revision := range stored {
		recorded, err := d.ledger.Revision(number)
		if err != nil {
			return nil, err
		}
		if revision > recorded {
			unannounced = append(unannounced, quota.PageRevision{Page: number, Revision: revision})
		}
	}
	if len(unannounced) > 0 {
		if err := d.ledger.Announce(unannounced); err != nil {
			return nil, err
		}
	}
	d.surveyed.Store(true)
	return damaged, nil
}

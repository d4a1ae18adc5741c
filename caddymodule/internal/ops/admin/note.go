package admin

import (
	"context"
	"fmt"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// checkNote refuses a reason that [Service.note] could not keep. Call it before the change, and after catchUp.
func (s *Service) checkNote(reason quota.Reason) error {
	if reason == "" {
		return nil
	}
	if err := checkText("reason", string(reason), MaxReason); err != nil {
		return err
	}
	return s.checkActive(&quota.Note{})
}

// note puts a change that has been made in the directory among the account's events, if there
// is a reason or a name to keep. While an older node runs, the name is only in the node's log.
func (s *Service) note(ctx context.Context, id quota.AccountID, change quota.Change, reason quota.Reason) error {
	if change == "" || reason == "" && (by(ctx) == "" || s.Ledger.Allows(&quota.Note{}) != nil) {
		return nil
	}
	record, err := s.Directory.Account(id, directory.Soon())
	if err == nil {
		err = s.orderDone(&quota.Note{Account: id, Terms: s.standingOf(id, record).Terms, Change: change, Reason: reason, By: by(ctx)}, "a repeat does no harm")
	}
	if err != nil {
		return fmt.Errorf("the change is made, but may be missing from the account's events: %w", err)
	}
	return nil
}

package admin

import (
	"errors"
	"fmt"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/ledger"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
)

// checkActive refuses a change that needs a command which some running node could not read.
func (s *Service) checkActive(command quota.Command) error {
	if err := s.Ledger.Allows(command); err != nil {
		return conflict("nothing was done: %w", err)
	}
	return nil
}

// order sends a command that cannot be taken back. If no result comes in time the
// command may still take effect, so the error ends with check, which says how to find out.
func (s *Service) order(command quota.Command, check string) (quota.Outcome, error) {
	result, err := s.orderResult(command, check)
	return result.Outcome, err
}

// orderResult is order for a caller that needs the whole result.
func (s *Service) orderResult(command quota.Command, check string) (quota.Result, error) {
	result, err := s.Ledger.Do(command, ledger.SettleWithin)
	if _, ok := errors.AsType[*quota.InactiveError](err); ok {
		return result, conflict("nothing was done: %w", err)
	}
	if err != nil {
		return result, fmt.Errorf("the outcome is unknown, and it may yet take effect (%w); %s", err, check)
	}
	return result, nil
}

// orderDone is order for a command whose only good outcome is Done.
func (s *Service) orderDone(command quota.Command, check string) error {
	outcome, err := s.order(command, check)
	if err == nil && outcome != quota.Done {
		return errRefused(outcome)
	}
	return err
}

// errRefused words an outcome that a route has nothing more to say about.
func errRefused(outcome quota.Outcome) error {
	if outcome == quota.Deleted {
		return conflict("%w", errDeleted)
	}
	return conflict("the ledger refused it: %s", outcome)
}

var errDeleted = errors.New(`the account was deleted; "account create" makes a new one with its id`)

package problem

import (
	"slices"
	"strconv"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func TestAProblemIsLoggedOnceAndListedUntilItIsCleared(t *testing.T) {
	core, log := observer.New(zap.ErrorLevel)
	board := NewBoard(zap.New(core))
	full := Problem{Subject: "disk", What: "the disk is full", Remedy: "make room"}
	board.Report(Problem{Subject: "disk", What: "the disk is failing", Remedy: "mend it"})
	board.Report(full)
	if got := board.Open(); !slices.Equal(got, []Problem{full}) || log.Len() != 1 {
		t.Errorf("open: %v; logged: %v", got, log.All())
	}
	board.Clear("disk")
	if got := board.Open(); len(got) != 0 {
		t.Errorf("open after Clear: %v", got)
	}
	board.Report(full)
	if log.FilterMessage("the disk is full; make room").Len() != 1 {
		t.Errorf("a problem that came back was not logged: %v", log.All())
	}
}

func TestABoardIsBounded(t *testing.T) {
	board := NewBoard(zap.NewNop())
	for i := range 3 * maxListed {
		board.Report(Problem{Subject: Subject(strconv.Itoa(i))})
	}
	if open := board.Open(); len(open) != maxListed+1 || open[maxListed].Subject != others {
		t.Errorf("open: %v", open)
	}
}

func TestAMinorProblemIsAWarningAndCountsApart(t *testing.T) {
	core, log := observer.New(zap.WarnLevel)
	board := NewBoard(zap.New(core))
	board.Report(Problem{Subject: "limits", Minor: true})
	if serious, minor := board.Count(); serious != 0 || minor != 1 || log.FilterLevelExact(zap.WarnLevel).Len() != 1 {
		t.Errorf("%d serious and %d minor; logged: %v", serious, minor, log.All())
	}
}

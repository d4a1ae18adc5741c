package natsstore

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"go.uber.org/zap"
)

// serverLog is the embedded server's logger, which is also the only way that it reports a failed start, write or read.
type serverLog struct {
	*zap.SugaredLogger
	// fail is told that the server, or one of its streams, will take nothing more.
	fail func(error)
	// readFailures counts the files that the server could not open or read.
	readFailures *atomic.Int64
}

func (l serverLog) Tracef(string, ...any) {}

func (l serverLog) Noticef(format string, args ...any) { l.Debugf(format, args...) }

func (l serverLog) Warnf(format string, args ...any) {
	if strings.Contains(format, "loadBlock error") {
		l.readFailures.Add(1)
	}
	l.SugaredLogger.Warnf(format, args...)
}

func (l serverLog) Errorf(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	l.Error(line)
	if strings.Contains(strings.ToLower(line), "critical write error") {
		l.fail(errors.New(line))
	}
}

func (l serverLog) Fatalf(format string, args ...any) {
	l.SugaredLogger.Errorf(format, args...)
	l.fail(fmt.Errorf(format, args...))
}

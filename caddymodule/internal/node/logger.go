package node

import (
	"slices"

	"go.uber.org/zap/zapcore"
)

// followingCore is a zap core that writes to the log of the configuration in force. A node
// outlives the configuration that opened it, whose log may since have been moved or closed.
type followingCore struct {
	current func() zapcore.Core
	fields  []zapcore.Field
}

func (c followingCore) core() zapcore.Core {
	if len(c.fields) == 0 {
		return c.current()
	}
	return c.current().With(c.fields)
}

func (c followingCore) Enabled(level zapcore.Level) bool { return c.current().Enabled(level) }

func (c followingCore) With(fields []zapcore.Field) zapcore.Core {
	return followingCore{c.current, slices.Concat(c.fields, fields)}
}

func (c followingCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return c.core().Check(entry, checked)
}

func (c followingCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	return c.core().Write(entry, fields)
}

func (c followingCore) Sync() error { return c.core().Sync() }

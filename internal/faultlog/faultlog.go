// Package faultlog logs faults that may happen on every call, without flooding.
package faultlog

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

const interval = 10 * time.Second

// A Log counts one kind of event, and logs at most one every ten seconds.
// The zero value is ready to use.
type Log struct {
	total, logged atomic.Int64
	last          atomic.Pointer[time.Time]
}

// Total is how many events there have been.
func (l *Log) Total() int64 { return l.total.Load() }

// Warn counts an event. If it is time to log one, it calls attrs, and adds how
// many events the line stands for.
func (l *Log) Warn(logger *slog.Logger, msg string, attrs func() []slog.Attr) {
	total := l.total.Add(1)
	last := l.last.Load()
	if last != nil && time.Since(*last) < interval || !l.last.CompareAndSwap(last, new(time.Now())) {
		return
	}
	count := slog.Int64("count", total-l.logged.Swap(total))
	OrDefault(logger).LogAttrs(context.Background(), slog.LevelWarn, msg, append(attrs(), count)...)
}

// OrDefault returns logger, or if that is nil, the default logger as it is now.
func OrDefault(logger *slog.Logger) *slog.Logger {
	if logger == nil {
		return slog.Default()
	}
	return logger
}

package memory

import (
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/quota"
)

// maxWindow is store.MaxWindow.
const maxWindow = 366 * 24 * time.Hour

// A clock gives a table's time, which is nanoseconds from an epoch, and is not moved when the date is set.
type clock struct {
	epoch  time.Time
	custom func() time.Time // It is nil for the system's clock.

	// unixEpoch is the epoch's Unix time in nanoseconds, by the system's clock. It is read again at recheckAt.
	unixEpoch, recheckAt atomic.Int64

	// These give the uptime, which is never read from a clock that can be set.
	started       time.Time
	earlierUptime atomic.Int64 // It is the microseconds of a file store's earlier runs.
}

func (c *clock) startClock(custom func() time.Time) {
	c.custom = custom
	c.started = time.Now()
	// Stamps are positive, even those that the file store brings back from before the table was made.
	c.epoch = c.Date().Add(-maxWindow)
}

// Now returns the table's time, which is positive. A call reads it once.
func (c *clock) Now() int64 {
	if c.custom != nil {
		return int64(c.custom().Sub(c.epoch))
	}
	return int64(time.Since(c.epoch))
}

// Date reads the date, which costs more than Now.
func (c *clock) Date() time.Time {
	if c.custom != nil {
		return c.custom()
	}
	return time.Now()
}

// UnixNano returns the date of a reading of Now. If the system's date is set, it follows within a second.
func (c *clock) UnixNano(now int64) int64 {
	if now >= c.recheckAt.Load() {
		c.recheck()
	}
	return c.unixEpoch.Load() + now
}

// recheck returns the table's time, and finds the Unix time that it counts from.
func (c *clock) recheck() (now, unixEpoch int64) {
	date := c.Date()
	now = int64(date.Sub(c.epoch))
	unixEpoch = date.UnixNano() - now
	c.unixEpoch.Store(unixEpoch)
	c.recheckAt.Store(now + int64(time.Second))
	return now, unixEpoch
}

// quotaTime returns a reading of Now as quotas take it.
func (c *clock) quotaTime(now int64) quota.Now {
	if c.custom != nil {
		// A test's clock may show a date that nanoseconds cannot hold.
		date := c.custom()
		return quota.Now{Date: date.UnixMicro(), Steady: date.Sub(c.epoch).Microseconds()}
	}
	return quota.Now{Date: c.UnixNano(now) / int64(time.Microsecond), Steady: now / int64(time.Microsecond)}
}

// uptime returns the microseconds for which the store has run, by the system's monotonic clock.
func (c *clock) uptime() int64 { return c.earlierUptime.Load() + time.Since(c.started).Microseconds() }

// HasCustomClock reports whether Now may run apart from the process's own clock.
func (c *clock) HasCustomClock() bool { return c.custom != nil }

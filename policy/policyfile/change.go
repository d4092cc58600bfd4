package policyfile

import (
	"io/fs"
	"os"
	"time"
)

const (
	// A file of up to smallFile bytes is cheap enough to read at every poll.
	smallFile = 64 << 10
	// settleTime outlasts the coarsest timestamps, which step by 2 s. Until it has
	// passed, another write may leave the file's metadata as it is.
	settleTime = 3 * time.Second
	// rereadInterval bounds the delay of a change that no metadata shows.
	rereadInterval = time.Minute
)

// A changeDetector saves reading a large file whose metadata has not changed. It
// never compares the file's times with the clock, which may be another machine's.
type changeDetector struct {
	last            fs.FileInfo
	changed, reread time.Time
}

// mayHaveChanged reports whether the file needs reading. The caller must then read it.
func (c *changeDetector) mayHaveChanged(path string, now time.Time) bool {
	info := stat(path)
	if !sameVersion(info, c.last) {
		c.last, c.changed = info, now
	}
	settled := c.reread.Sub(c.changed) >= settleTime
	if settled && info.Size() > smallFile && now.Sub(c.reread) < rereadInterval {
		return false
	}
	c.reread = now
	return true
}

// stat returns nil if it fails. It opens the file, since that makes NFS refresh
// the metadata that it has cached.
func stat(path string) fs.FileInfo {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil
	}
	return info
}

func sameVersion(a, b fs.FileInfo) bool {
	return a != nil && b != nil && os.SameFile(a, b) && a.Size() == b.Size() &&
		a.ModTime().Equal(b.ModTime()) && changeTime(a) == changeTime(b)
}

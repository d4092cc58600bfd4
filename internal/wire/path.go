package wire

import (
	"path"
	"strings"
)

// CleanPath is path.Clean for a request's path. Nearly all are clean already,
// which is much quicker to see than to do.
func CleanPath(p string) string {
	if strings.HasPrefix(p, "/") && !strings.HasSuffix(p, "/") && !strings.Contains(p, "//") && !strings.Contains(p, "/.") {
		return p
	}
	return path.Clean("/" + p)
}

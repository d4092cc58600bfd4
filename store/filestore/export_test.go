package filestore

import (
	"testing"
)

// OpenWith is Open with the memory store's options.
var OpenWith = open

// RewriteOften has even a small file rewritten, in several batches. It is not for parallel tests.
func RewriteOften(tb testing.TB) {
	slack, batch := slackBytes, rewriteBatch
	slackBytes, rewriteBatch = 0, 200
	tb.Cleanup(func() { slackBytes, rewriteBatch = slack, batch })
}

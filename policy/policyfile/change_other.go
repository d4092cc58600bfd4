//go:build !linux && !darwin

package policyfile

import "io/fs"

// changeTime is not known here, so the other metadata and rereading have to do.
func changeTime(fs.FileInfo) int64 { return 0 }

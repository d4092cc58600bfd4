package policyfile

import (
	"io/fs"
	"syscall"
)

// changeTime returns the inode's change time, which a writer cannot set back.
func changeTime(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctim.Nano() }

//go:build unix

package main

import (
	"io/fs"
	"os"
	"syscall"
)

// copyOwner gives f the owner and group of another file.
func copyOwner(f *os.File, from fs.FileInfo) error {
	stat, ok := from.Sys().(*syscall.Stat_t)
	if !ok {
		return nil
	}
	return f.Chown(int(stat.Uid), int(stat.Gid))
}

//go:build !unix

package main

import (
	"io/fs"
	"os"
)

// copyOwner does nothing, since files have no Unix owner here.
func copyOwner(*os.File, fs.FileInfo) error { return nil }

// Package symlink finds the file that a path leads to, so that the file can be replaced and its links left alone.
package symlink

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// maxLinks is how many links may lead to the file. More are taken for a loop.
const maxLinks = 40

// Resolve returns the absolute path, free of links, of a file that need not exist. Its directory must.
// Paths are not cleaned before their links are followed, since that would change what ".." means.
func Resolve(path string) (string, error) {
	from, err := os.Getwd()
	if err != nil && !filepath.IsAbs(path) {
		return "", err
	}
	for range maxLinks {
		if filepath.VolumeName(path) == "" && (path == "" || !os.IsPathSeparator(path[0])) {
			path = from + string(filepath.Separator) + path
		}
		dir, name := filepath.Split(path)
		if from, err = filepath.EvalSymlinks(dir); err != nil {
			return "", err
		}
		path = filepath.Join(from, name)
		info, err := os.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && info.Mode()&fs.ModeSymlink == 0:
			return filepath.Abs(path)
		case err != nil:
			return "", err
		}
		if path, err = os.Readlink(path); err != nil {
			return "", err
		}
	}
	return "", errors.New("its symbolic links form a loop")
}

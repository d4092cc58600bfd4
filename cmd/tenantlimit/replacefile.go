package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// maxLinks is the longest chain of symbolic links that is followed, as on Linux.
const maxLinks = 40

// replaceFile gives a file new contents in one step, so a reader sees all of the old or all of the new.
// It follows symbolic links, and the file keeps its permissions and owner. After an error, the file is as it was.
func replaceFile(path, contents string) error {
	path, old, err := followLinks(path)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o666) // The umask narrows this for a new file, as it does for the shell's >.
	if old != nil {
		if !old.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", path)
		}
		mode = old.Mode().Perm()
	}

	dir, _ := filepath.Split(path)
	temporary := dir + ".tenantlimit-" + rand.Text()
	f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	err = errors.Join(fill(f, contents, old), f.Close())
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return nil
}

// fill writes f to disk, with the owner and permissions of old, unless that is nil.
func fill(f *os.File, contents string, old fs.FileInfo) error {
	if old != nil {
		// With another owner, the server might not be able to read its policy.
		if err := copyOwner(f, old); err != nil {
			return fmt.Errorf("the file cannot keep its owner and group: %w", err)
		}
		if err := f.Chmod(old.Mode().Perm()); err != nil {
			return err
		}
	}
	if _, err := f.WriteString(contents); err != nil {
		return err
	}
	return f.Sync()
}

// followLinks returns the file that path leads to. Its info is nil if it does not exist yet.
func followLinks(path string) (target string, info fs.FileInfo, err error) {
	for range maxLinks {
		info, err := os.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return path, nil, nil
		case err != nil:
			return "", nil, err
		case info.Mode()&fs.ModeSymlink == 0:
			return path, info, nil
		}
		next, err := os.Readlink(path)
		if err != nil {
			return "", nil, err
		}
		if !filepath.IsAbs(next) {
			// filepath.Join would cancel a .. against a directory that may itself be a link.
			dir, _ := filepath.Split(path)
			next = dir + next
		}
		path = next
	}
	return "", nil, errors.New("its symbolic links form a loop")
}

package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tenantlimit/tenantlimit/internal/symlink"
)

// replaceFile gives a file new contents in one step, so a reader sees all of the old or all of the new.
// It follows symbolic links, and the file keeps its permissions and owner. After an error, the file is as it was.
func replaceFile(path, contents string) error {
	path, err := symlink.Resolve(path)
	if err != nil {
		return err
	}
	old, err := os.Stat(path) // old is nil if the file is new.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	mode := fs.FileMode(0o666) // The umask narrows this for a new file, as it does for the shell's >.
	if old != nil {
		if !old.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", path)
		}
		mode = old.Mode().Perm()
	}

	temporary := filepath.Join(filepath.Dir(path), ".tenantlimit-"+rand.Text())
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

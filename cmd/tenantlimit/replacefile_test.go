//go:build unix

package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func contentsOf(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestSuggestReplacesItsOutputOnlyOnSuccess(t *testing.T) {
	l, dir := harness.New(t, roomy), t.TempDir()
	node := watch(t, l)
	file, link := filepath.Join(dir, "v1.yaml"), filepath.Join(dir, "limits.yaml")
	require.NoError(t, os.WriteFile(file, []byte(roomy), 0o600))
	require.NoError(t, os.Chmod(file, 0o660))
	require.NoError(t, os.Symlink("v1.yaml", link))
	reader, err := os.Open(link)
	require.NoError(t, err)
	defer reader.Close()

	code, _, stderr := runSuggest(t, []string{"--output", link}, node)
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "no usage was seen")
	assert.Equal(t, roomy, contentsOf(t, link))

	l.Offer(10, tenantlimit.Call{Tenant: "acme"})
	code, stdout, stderr := runSuggest(t, []string{"--output", link}, node)
	require.Zero(t, code, stderr)
	assert.Empty(t, stdout)
	assert.EqualValues(t, 15, limitOf(t, contentsOf(t, file), "acme"))

	target, err := os.Readlink(link)
	require.NoError(t, err)
	assert.Equal(t, "v1.yaml", target)
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o660), info.Mode())
	opened, err := reader.Stat()
	require.NoError(t, err)
	assert.EqualValues(t, len(roomy), opened.Size(), "a reader under way keeps the old file whole")
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, entries, 2, "no temporary file is left")

	code, _, stderr = runSuggest(t, []string{"--output", ""}, node)
	assert.Equal(t, 2, code)
	assert.Contains(t, stderr, "name a file")
	code, _, stderr = runSuggest(t, []string{"--output", dir}, node)
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "is not a regular file")
}

func TestReplaceFileFollowsLinks(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("volume/config", 0o700))
	require.NoError(t, os.Symlink("volume/config", "etc"))
	require.NoError(t, os.Symlink("../new.yaml", "etc/limits.yaml"))
	require.NoError(t, replaceFile("etc/limits.yaml", "new"))
	assert.Equal(t, "new", contentsOf(t, "volume/new.yaml"), "the link led to no file yet")

	require.NoError(t, os.Symlink("loop", "loop"))
	require.ErrorContains(t, replaceFile("loop", "new"), "form a loop")
	require.ErrorIs(t, replaceFile("missing/limits.yaml", "new"), fs.ErrNotExist)
}

func TestReplaceFileKeepsTheOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	path := filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	require.NoError(t, os.Chown(path, 1234, 5678))
	require.NoError(t, replaceFile(path, "new"))
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(path, &stat))
	assert.Equal(t, []uint32{1234, 5678}, []uint32{stat.Uid, stat.Gid})
}

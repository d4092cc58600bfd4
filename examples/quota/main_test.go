//go:build unix

package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestMain lets the test run the real program, as a process of its own.
func TestMain(m *testing.M) {
	if os.Getenv("QUOTA_TEST_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

// start returns what the program prints before its curl command, that command's URL, and a Ctrl-C.
func start(t *testing.T, path string) (banner, url string, stop func()) {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-file", path)
	cmd.Env, cmd.Stderr = append(os.Environ(), "QUOTA_TEST_MAIN=1"), os.Stderr
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for lines := bufio.NewScanner(output); lines.Scan(); banner += lines.Text() + "\n" {
		if at := strings.Index(lines.Text(), "http://"); at >= 0 {
			url = lines.Text()[at:]
			break
		}
	}
	require.NotEmpty(t, url, banner)
	return banner, url, func() {
		require.NoError(t, cmd.Process.Signal(os.Interrupt))
		require.NoError(t, cmd.Wait())
	}
}

func spend(t *testing.T, url, token string, words int) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url+"?text="+strings.Repeat("word+", words), nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.Status + "\n" + string(body)
}

func TestUsageOutlastsARestart(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage")
	banner, url, stop := start(t, path)
	assert.NotContains(t, banner, "has used")
	assert.Contains(t, spend(t, url, "acme-token", 30), "\n20 tokens left")
	assert.Contains(t, spend(t, url, "globex-token", 100), "\n4999900 tokens left")
	assert.Contains(t, spend(t, url, "wrong", 1), "401 Unauthorized")
	stop()

	banner, url, stop = start(t, path)
	assert.Contains(t, banner, "acme has used 30 tokens")
	assert.Contains(t, banner, "globex has used 100 tokens")
	assert.Contains(t, spend(t, url, "acme-token", 20), "\n0 tokens left")
	assert.Contains(t, spend(t, url, "acme-token", 1), "429 Too Many Requests")
	stop()
}

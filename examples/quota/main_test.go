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
	"time"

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

func program(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "QUOTA_TEST_MAIN=1"), os.Stderr
	return cmd
}

// start returns what the program prints before its curl command, that command's URL, and a Ctrl-C.
func start(t *testing.T, path string) (banner, url string, stop func()) {
	cmd := program(t, "-file", path)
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
	return post(t, url+"?text="+strings.Repeat("word+", words), token)
}

func post(t *testing.T, url, token string) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, nil)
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

func TestATopUpOutlastsARestartAndOnlyUseIsBilled(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage")
	_, url, stop := start(t, path)
	assert.Contains(t, spend(t, url, "acme-token", 50), "\n0 tokens left")
	assert.Contains(t, post(t, url+"/top-up", "acme-token"), "200 OK")
	stop()

	_, url, stop = start(t, path)
	assert.Contains(t, spend(t, url, "acme-token", 30), "\n70 tokens left")
	stop()

	bill, err := program(t, "-file", path, "-month", time.Now().UTC().Format("2006-01")).Output()
	require.NoError(t, err)
	assert.Regexp(t, `^acme: 80 tokens from \S+ to \S+, not final yet\n$`, string(bill))
}

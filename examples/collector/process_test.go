package main

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// processTimeout is how long a process has to start, deliver or stop.
const processTimeout = 30 * time.Second

// build compiles the program in dir with its own module's dependencies.
func build(t *testing.T, dir string) (binary string) {
	t.Helper()
	binary = filepath.Join(t.TempDir(), "program")
	cmd := exec.CommandContext(t.Context(), "go", "build", "-o", binary, ".")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return binary
}

type process struct {
	stdout *bufio.Scanner
	// stop interrupts the process, and checks that it exits cleanly.
	stop func()
}

// start runs a program until it is stopped or the test ends. The program gets
// env in place of any OTEL_* variables of the test's own.
func start(t *testing.T, env []string, binary string, args ...string) process {
	t.Helper()
	stdout, w, err := os.Pipe()
	require.NoError(t, err)
	defer w.Close()
	t.Cleanup(func() { stdout.Close() })
	require.NoError(t, stdout.SetReadDeadline(time.Now().Add(processTimeout)))

	cmd := exec.Command(binary, args...) //nolint:noctx // stop ends it, more gently than a context would
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "OTEL_") }), env...)
	cmd.Stdout, cmd.Stderr = w, t.Output()
	require.NoError(t, cmd.Start())
	stop := sync.OnceFunc(func() {
		kill := time.AfterFunc(processTimeout, func() { _ = cmd.Process.Kill() })
		defer kill.Stop()
		assert.NoError(t, cmd.Process.Signal(os.Interrupt))
		assert.NoError(t, cmd.Wait())
	})
	t.Cleanup(stop)
	return process{bufio.NewScanner(stdout), stop}
}

// freeAddresses is for the collector, which cannot say what port 0 became.
func freeAddresses(t *testing.T, n int) (addrs []string) {
	t.Helper()
	for range n {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		// Each port stays open until all are chosen, so that they differ.
		defer l.Close()
		addrs = append(addrs, l.Addr().String())
	}
	return addrs
}

// Package redistest runs Redis servers on loopback for tests and benchmarks.
package redistest

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/programs"
)

func init() { logging.Disable() }

// A Server is one process, which is killed when the test ends.
type Server struct {
	Addr, Port string
	// Admin is a client for the test's own commands.
	Admin *redis.Client

	tb     testing.TB
	dir    string
	config []string
	args   []string
	cmd    *exec.Cmd
}

// New picks a port for a server with these lines of configuration, and does not start it.
// Under -short it skips the test.
func New(tb testing.TB, config ...string) *Server {
	tb.Helper()
	if testing.Short() {
		tb.Skip("-short leaves out the tests that need a Redis server")
	}
	program := programs.Find(tb, "redis-server", cmp.Or(os.Getenv("TENANTLIMIT_REDIS_SERVER"), "redis-server"))
	s := &Server{tb: tb, dir: tb.TempDir(), Port: FreePort(tb)}
	s.Addr, s.args = "127.0.0.1:"+s.Port, []string{program, filepath.Join(s.dir, "redis.conf")}
	s.config = append([]string{"bind 127.0.0.1", "port " + s.Port, `save ""`, "logfile log", "repl-diskless-sync-delay 0"}, config...)
	s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr})
	tb.Cleanup(func() {
		_ = s.Admin.Close()
		s.Kill()
	})
	return s
}

// Start returns a running server.
func Start(tb testing.TB, config ...string) *Server {
	tb.Helper()
	s := New(tb, config...)
	s.Start()
	return s
}

// Start runs the server, empty, and waits until it listens.
func (s *Server) Start() {
	s.tb.Helper()
	require.NoError(s.tb, os.WriteFile(s.args[1], []byte(strings.Join(s.config, "\n")+"\n"), 0o600))
	s.cmd = exec.CommandContext(context.Background(), s.args[0], s.args[1:]...)
	s.cmd.Dir = s.dir
	require.NoError(s.tb, s.cmd.Start())
	Await(s.tb, "the server listens", func() bool {
		conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", s.Addr)
		return err == nil && conn.Close() == nil
	})
}

// Kill ends the process, if it is running.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Freeze stops the process. Its connections stay open.
//
// It thaws when the test ends, so that the stores that were made earlier close without waiting for a timeout.
func (s *Server) Freeze() {
	s.signal(stopSignal)
	s.tb.Cleanup(func() {
		if s.cmd != nil {
			s.Thaw()
		}
	})
}

// Thaw undoes Freeze.
func (s *Server) Thaw() { s.signal(continueSignal) }

func (s *Server) signal(signal os.Signal) {
	if signal == nil {
		s.tb.Skip("this system cannot freeze a process")
	}
	require.NoError(s.tb, s.cmd.Process.Signal(signal))
}

// Do runs a command that must succeed, and returns its reply as text.
func (s *Server) Do(words ...string) string {
	s.tb.Helper()
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = word
	}
	reply, err := s.Admin.Do(context.Background(), args...).Result()
	require.NoError(s.tb, err, words)
	return fmt.Sprint(reply)
}

// Client returns a new client with go-redis's defaults.
func (s *Server) Client() *redis.Client {
	return Closing(s.tb, redis.NewClient(&redis.Options{Addr: s.Addr}))
}

// Closing closes client when the test ends.
func Closing[C redis.UniversalClient](tb testing.TB, client C) C {
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

// FreePort returns a loopback port that nothing listens on, and keeps it for the test.
//
// A port that the kernel chose could go to a parallel test, or to an outgoing
// connection, while its server is down. So these lie below the ephemeral range,
// and a UDP socket with the same number tells other tests that one is taken.
func FreePort(tb testing.TB) string {
	tb.Helper()
	const first, count = 20_000, 10_000
	var config net.ListenConfig
	for range 1000 {
		port := fmt.Sprint(first + rand.IntN(count))
		claim, err := config.ListenPacket(context.Background(), "udp", "127.0.0.1:"+port)
		if err != nil {
			continue
		}
		tb.Cleanup(func() { _ = claim.Close() })
		if listener, err := config.Listen(context.Background(), "tcp", "127.0.0.1:"+port); err == nil {
			require.NoError(tb, listener.Close())
			return port
		}
	}
	tb.Fatal("no loopback port is free")
	return ""
}

func listen(tb testing.TB) net.Listener {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	return listener
}

// Linger sleeps for at least d, in short steps. If the machine stalls, that uses up only
// one step, so the test's other goroutines still get nearly all of d to run in.
func Linger(d time.Duration) {
	const step = 20 * time.Millisecond
	for slept := time.Duration(0); slept < d; slept += step {
		time.Sleep(step)
	}
}

// Await polls another process until it is as wanted.
func Await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		require.True(tb, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

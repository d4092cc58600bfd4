package upgrade_test

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/programs"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
)

const repository = "../.."

// work holds the released source in released/, and its programs in bin/.
var work string

func TestMain(m *testing.M) {
	var err error
	work, err = os.MkdirTemp("", "upgrade")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(work)
	m.Run()
}

func run(dir, program string, args ...string) error {
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, output)
	}
	return nil
}

var errNoHistory = errors.New("the released commit is not here: use a git checkout, and if it is shallow, run git fetch --unshallow")

var buildReleased = sync.OnceValue(func() error {
	commit, err := os.ReadFile(filepath.Join(repository, ".ci/released"))
	if err != nil {
		return errors.Join(errNoHistory, err)
	}
	archive, source := filepath.Join(work, "released.tar"), filepath.Join(work, "released")
	if err := run(repository, "git", "archive", "--prefix=released/", "-o", archive, strings.TrimSpace(string(commit))); err != nil {
		return errors.Join(errNoHistory, err)
	}
	if err := run(work, "tar", "-xf", archive); err != nil {
		return err
	}
	if err := os.CopyFS(filepath.Join(source, "cmd/node"), os.DirFS("testdata/node")); err != nil {
		return err
	}
	// Without -trimpath, each new directory would miss the build cache.
	return run(source, "go", "build", "-trimpath", "-buildvcs=false", "-o", filepath.Join(work, "bin")+"/", "./cmd/node", "./cmd/tenantlimit")
})

// releasedProgram returns the path of a program built from the released commit.
func releasedProgram(t *testing.T, name string) string {
	t.Helper()
	programs.Find(t, "git", "git")
	err := buildReleased()
	if errors.Is(err, errNoHistory) && os.Getenv("TENANTLIMIT_NO_SKIP") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	return filepath.Join(work, "bin", name)
}

// testdata/node has the same two types.
type request struct {
	Op, Tenant string
	Counters   []store.Counter
	Limit      int64
	Window     time.Duration
	Reason, By string
	Until      time.Time
}

type reply struct {
	Results   []store.Result
	Found     bool
	Overrides []string
	Err       string
}

// An oldNode is a process of the released code. It is not safe for concurrent use.
type oldNode struct {
	t       *testing.T
	process *os.Process
	in      *gob.Encoder
	out     *gob.Decoder
}

func startOld(t *testing.T, server *redistest.Server, flags ...string) *oldNode {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), releasedProgram(t, "node"), append(flags, server.Addr)...)
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	// The end of the test's context kills the process.
	t.Cleanup(func() { _ = cmd.Wait() })
	n := &oldNode{t: t, process: cmd.Process, in: gob.NewEncoder(in), out: gob.NewDecoder(out)}
	n.ask(request{Op: "overrides"})
	return n
}

// ask makes a request that must succeed.
func (n *oldNode) ask(q request) reply {
	n.t.Helper()
	require.NoError(n.t, n.in.Encode(q))
	var r reply
	require.NoError(n.t, n.out.Decode(&r))
	require.Empty(n.t, r.Err, q.Op)
	return r
}

func (n *oldNode) freeze() { require.NoError(n.t, n.process.Signal(syscall.SIGSTOP)) }
func (n *oldNode) thaw()   { require.NoError(n.t, n.process.Signal(syscall.SIGCONT)) }

func (n *oldNode) Take(_ context.Context, group string, counters []store.Counter, results []store.Result) error {
	copy(results, n.ask(request{Op: "take", Tenant: group, Counters: counters}).Results)
	return nil
}

func (n *oldNode) Peek(_ context.Context, group string, counters []store.Counter, results []store.Result) error {
	copy(results, n.ask(request{Op: "peek", Tenant: group, Counters: counters}).Results)
	return nil
}

func (n *oldNode) Reset(_ context.Context, group string, counters []store.Counter) error {
	n.ask(request{Op: "reset", Tenant: group, Counters: counters})
	return nil
}

// Close closes the node's store, which gives its leases back.
func (n *oldNode) Close() error {
	n.ask(request{Op: "close"})
	return nil
}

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
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/programs"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
)

const repository = "../.."

// work holds a directory for each release, with its source and its programs.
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

// A release is a commit that is listed in .ci/released.
type release struct {
	commit string
	once   sync.Once
	err    error // This is the result of the build.
}

// path returns the path of a file in the release's source.
func (r *release) path(name string) string { return filepath.Join(work, r.commit, name) }

// program returns the path of a program built from the release.
func (r *release) program(name string) string { return filepath.Join(r.path("bin"), name) }

// hasQuotas needs the source to have been unpacked.
func (r *release) hasQuotas() bool {
	_, err := os.Stat(r.path("store/filestore"))
	return err == nil
}

func (r *release) build() error {
	archive := filepath.Join(work, r.commit+".tar")
	if err := run(repository, "git", "archive", "--prefix="+r.commit+"/", "-o", archive, r.commit); err != nil {
		return errors.Join(errNoHistory, err)
	}
	if err := run(work, "tar", "-xf", archive); err != nil {
		return err
	}
	if err := os.CopyFS(r.path("cmd/node"), os.DirFS("testdata/node")); err != nil {
		return err
	}
	if r.hasQuotas() {
		for _, program := range []string{"quotas", "billing"} {
			if err := os.CopyFS(r.path("cmd/"+program), os.DirFS("testdata/"+program)); err != nil {
				return err
			}
		}
	}
	// Without -trimpath, each new directory would miss the build cache.
	return run(r.path("."), "go", "build", "-trimpath", "-buildvcs=false", "-o", "bin/", "./cmd/...")
}

var listReleases = sync.OnceValues(func() ([]*release, error) {
	list, err := os.ReadFile(filepath.Join(repository, ".ci/released"))
	if err != nil {
		return nil, errors.Join(errNoHistory, err)
	}
	var releases []*release
	for commit := range strings.FieldsSeq(string(list)) {
		releases = append(releases, &release{commit: commit})
	}
	return releases, nil
})

// requireHistory stops the test if err is set. Outside a full clone it skips, unless skipping is forbidden.
func requireHistory(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, errNoHistory) && os.Getenv("TENANTLIMIT_NO_SKIP") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
}

// eachRelease runs test against every release, in parallel. Each release is built once.
func eachRelease(t *testing.T, test func(t *testing.T, r *release)) {
	t.Parallel()
	programs.Find(t, "git", "git")
	releases, err := listReleases()
	requireHistory(t, err)
	require.NotEmpty(t, releases)
	for _, r := range releases {
		t.Run(fmt.Sprintf("%.7s", r.commit), func(t *testing.T) {
			t.Parallel()
			r.once.Do(func() { r.err = r.build() })
			requireHistory(t, r.err)
			test(t, r)
		})
	}
}

// A counter has the fields of a store.Counter that the releases know. gob cannot send a calendar.
type counter struct {
	Name, Part                    string
	Limit, Cost                   int64
	Window                        time.Duration
	Algorithm                     store.Algorithm
	Shadow, Untrusted, Refundable bool
}

func released(counters []store.Counter) (old []counter) {
	for _, c := range counters {
		old = append(old, counter{c.Name, c.Part, c.Limit, c.Cost, c.Window, c.Algorithm, c.Shadow, c.Untrusted, c.Refundable})
	}
	return old
}

// testdata/node has the same two types.
type request struct {
	Op, Tenant string
	Counters   []counter
	Limit      int64
	Window     time.Duration
	Reason, By string
	Until      time.Time
}

type reply struct {
	Results []store.Result
	Found   bool
	Err     string
}

// An oldNode is a process of the released code. It is not safe for concurrent use.
type oldNode struct {
	t       *testing.T
	process *os.Process
	in      *gob.Encoder
	out     *gob.Decoder
}

func startOld(t *testing.T, r *release, server *redistest.Server, flags ...string) *oldNode {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), r.program("node"), append(flags, server.Addr)...)
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	// The end of the test's context kills the process.
	t.Cleanup(func() { _ = cmd.Wait() })
	n := &oldNode{t: t, process: cmd.Process, in: gob.NewEncoder(in), out: gob.NewDecoder(out)}
	n.ask(request{Op: "health"})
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

func (n *oldNode) Take(_ context.Context, group string, counters []store.Counter, results []store.Result) error {
	copy(results, n.ask(request{Op: "take", Tenant: group, Counters: released(counters)}).Results)
	return nil
}

func (n *oldNode) Peek(_ context.Context, group string, counters []store.Counter, results []store.Result) error {
	copy(results, n.ask(request{Op: "peek", Tenant: group, Counters: released(counters)}).Results)
	return nil
}

func (n *oldNode) Reset(_ context.Context, group string, counters []store.Counter) error {
	n.ask(request{Op: "reset", Tenant: group, Counters: released(counters)})
	return nil
}

// stop closes the node's store, which gives its leases back, and ends the process.
func (n *oldNode) stop() {
	n.ask(request{Op: "close"})
	require.NoError(n.t, n.process.Kill())
}

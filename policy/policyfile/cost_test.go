package policyfile_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// allocated returns the bytes that the process allocates while f runs.
func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestMistakesPastAThousandAreNotGathered(t *testing.T) {
	assert.Len(t, mistakes(t, base+"exempt:\n"+strings.Repeat("- []\n", 3000)), 1001)

	err := policy.Config{Exempt: make([]string, 3000)}.Validate()
	joined, ok := errors.AsType[interface {
		error
		Unwrap() []error
	}](err)
	require.True(t, ok)
	assert.Len(t, joined.Unwrap(), 1000)
}

func TestDenseYAMLIsRefusedBeforeItIsParsed(t *testing.T) {
	data := []byte(base + "exempt: [" + strings.Repeat("a,", 4_200_000) + "]")
	assert.Less(t, allocated(func() {
		_, err := policyfile.Parse("f", data)
		require.ErrorContains(t, err, "f: the file has over")
	}), 1<<20)
}

// padding makes a file large, and leaves it quick to parse.
var padding = strings.Repeat("# "+strings.Repeat("x", 1021)+"\n", 192)

func TestALargeUnchangedFileIsSeldomRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, padding+limitOf(1))
		watch(t, path)
		time.Sleep(5 * time.Second)
		assert.Less(t, allocated(func() { time.Sleep(30 * time.Second) }), len(padding))
	})
}

func TestAChangeToALargeFileIsSeen(t *testing.T) {
	// Every version has the same size and modification time.
	writeOld := func(t *testing.T, path string, limit int) {
		write(t, path, padding+limitOf(limit))
		require.NoError(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
	}
	for name, save := range map[string]func(t *testing.T, path string, limit int){
		"in place": func(t *testing.T, path string, limit int) {
			if runtime.GOOS != "linux" && runtime.GOOS != "darwin" {
				t.Skip("this system has no change time")
			}
			writeOld(t, path, limit)
		},
		"renamed over": func(t *testing.T, path string, limit int) {
			writeOld(t, path+".new", limit)
			require.NoError(t, os.Rename(path+".new", path))
		},
		"symlink swapped": func(t *testing.T, path string, limit int) {
			target := filepath.Join(t.TempDir(), "target.yaml")
			writeOld(t, target, limit)
			require.NoError(t, os.Symlink(target, path+".new"))
			require.NoError(t, os.Rename(path+".new", path))
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "limits.yaml")
			save(t, path, 1)
			// The file system's clock is outside the bubble, and must tick before the next save.
			time.Sleep(20 * time.Millisecond)
			synctest.Test(t, func(t *testing.T) {
				w := watch(t, path)
				assert.Equal(t, 1, w.limitAfter(10*time.Second))
				for limit := 2; limit <= 4; limit++ {
					save(t, path, limit)
					assert.Equal(t, limit, w.limitAfter(500*time.Millisecond))
				}
				assert.Equal(t, 4, w.limitAfter(10*time.Second))
				require.NoError(t, os.Remove(path))
				assert.Equal(t, 4, w.limitAfter(10*time.Second))
				assert.EqualValues(t, 1, w.set.Health().Failures)
			})
		})
	}
}

func TestJSONTakesNoMoreMemoryThanYAML(t *testing.T) {
	patterns := strings.Repeat(`"/a.B/C",`, 5000) + `"/a.B/C"`
	yaml := allocated(func() { harness.Parse(t, base+"exempt: ["+patterns+"]") })
	for _, start := range []string{"", "\ufeff", "# limits\r\n---\r\n  "} {
		json := start + `{"default": {"limit": 600, "window": "1m"}, "exempt": [` + patterns + "]}"
		assert.Less(t, allocated(func() { harness.Parse(t, json) }), yaml*3/2, start)
		assert.Contains(t, mistakes(t, start+"{\n\"limt\": 5}")[0], fmt.Sprintf("f:%d: limt", strings.Count(start, "\n")+2))
	}
}

func TestNestedMergesCostInProportion(t *testing.T) {
	cost := func(depth int) int {
		var yaml strings.Builder
		yaml.WriteString(base + "tenants: ")
		for i := range depth {
			fmt.Fprintf(&yaml, "{t%d: {}, <<: ", i)
		}
		yaml.WriteString("{t0: {limit: 1}}" + strings.Repeat("}", depth))
		return allocated(func() {
			c := harness.Parse(t, yaml.String())
			assert.Len(t, c.Tenants, depth)
			assert.Zero(t, c.Tenants["t0"], "the outermost entry wins")
		})
	}
	assert.Less(t, cost(9000), 20*cost(900))
}

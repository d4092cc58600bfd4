package filestore_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

const (
	childPath    = "FILESTORE_TEST_CHILD"
	childTenants = 10
)

// child returns a command that runs the current test again, with a path in childPath.
func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childPath+"="+path)
	return cmd
}

// yearly has a period that a test is unlikely to outlive.
var yearly = store.Counter{Name: "yearly", Limit: 1e9, Window: 365 * day, Cost: 1, Kind: store.Periodic, Period: store.Year}

// thisDecember returns the month under which yearly's rows are listed.
func thisDecember() store.YearMonth {
	return store.YearMonth{Year: time.Now().UTC().Year(), Month: time.December}
}

// chargeUntilKilled charges each tenant once a round, and prints the time before each round.
// If the parent dies, the next print ends the process.
func chargeUntilKilled(t *testing.T, path string) {
	filestore.RewriteOften(t)
	s := open(t, path)
	for range time.Tick(10 * time.Millisecond) {
		fmt.Println(time.Now().UnixNano())
		for tenant := range childTenants {
			take(t, s, fmt.Sprint(tenant), daily, yearly)
		}
		serve(s, "acme", store.Year, 1)
	}
}

// roundsOf returns how many rounds a child began, and how many of them had ended before its last second.
func roundsOf(output io.Reader) (begun, old int64) {
	var times []int64
	for {
		var at int64
		if _, err := fmt.Fscanln(output, &at); err != nil {
			break
		}
		times = append(times, at)
	}
	for i, at := range times {
		if times[len(times)-1]-at >= int64(time.Second) {
			old = int64(i)
		}
	}
	return int64(len(times)), old
}

func TestAKillLosesAtMostTheLastSecond(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		chargeUntilKilled(t, path)
	}
	slow.Long(t)
	t.Parallel()
	files, killsEach := 20, 5
	var owed, mostLost atomic.Int64
	var running sync.WaitGroup
	for seed := range files {
		random, path := rand.New(rand.NewPCG(uint64(seed), 1)), newPath(t)
		running.Go(func() {
			before := map[string]int64{}
			for range killsEach {
				var output bytes.Buffer
				cmd := child(t, path)
				cmd.Stdout = &output
				if !assert.NoError(t, cmd.Start()) {
					return
				}
				time.Sleep(time.Duration(random.Int64N(int64(3 * time.Second))))
				assert.NoError(t, cmd.Process.Kill())
				assert.Error(t, cmd.Wait())
				assert.NotContains(t, output.String(), "FAIL")
				begun, old := roundsOf(&output)
				owed.Add(old)

				s, err := filestore.Open(path)
				if !assert.NoError(t, err) {
					return
				}
				recorded := billed(t, s, thisDecember(), store.Year) - before["record"]
				assert.GreaterOrEqual(t, recorded, old, "seed %d", seed)
				assert.LessOrEqual(t, recorded, begun, "seed %d", seed)
				before["record"] += recorded
				for tenant := range childTenants {
					for _, c := range []store.Counter{daily, yearly} {
						name := fmt.Sprint(tenant, c.Name)
						found := used(t, s, fmt.Sprint(tenant), c) - before[name]
						assert.GreaterOrEqual(t, found, old, "seed %d, %s", seed, name)
						assert.LessOrEqual(t, found, begun, "seed %d, %s", seed, name)
						before[name] += found
						mostLost.Store(max(mostLost.Load(), begun-found))
					}
				}
				assert.NoError(t, s.Close())
			}
		})
	}
	running.Wait()
	t.Logf("%d rounds of 10 ms had to be kept, and a kill lost at most %d", owed.Load(), mostLost.Load())
}

func TestASecondProcessIsRefused(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		chargeUntilKilled(t, path)
	}
	path := newPath(t)
	cmd := child(t, path)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	require.True(t, bufio.NewScanner(output).Scan())
	_, err = filestore.Open(path)
	assert.ErrorContains(t, err, "usage is in use by another process")
	require.NoError(t, cmd.Process.Kill())
	require.Error(t, cmd.Wait())

	open(t, path)
	before := contents(t, path)
	_, err = filestore.Open(path)
	assert.ErrorContains(t, err, "another store in this one")
	assert.Equal(t, before, contents(t, path))
}

package flood

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// childVariable tells a child process its role, the position of its load, and its limiter or its server's address.
const childVariable = "FLOOD_CHILD"

func TestMain(m *testing.M) {
	var role, argument string
	var position int
	if _, err := fmt.Sscan(os.Getenv(childVariable), &role, &position, &argument); err != nil {
		os.Exit(m.Run())
	}
	// A child ends with its input, so that it cannot outlive the benchmark.
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	l := loads[position]
	switch role {
	case "server":
		log.Fatal(serve(argument, l))
	case "front":
		log.Fatal(l.front.serve(argument))
	}
	c, err := l.connect(context.Background(), argument)
	if err != nil {
		log.Fatal(err)
	}
	l.send(context.Background(), c)
}

func startChild(b *testing.B, role string, position int, argument string) (pid int, output io.Reader) {
	child := exec.CommandContext(b.Context(), os.Args[0])
	child.Env = append(os.Environ(), "GOMAXPROCS=1", fmt.Sprintf("%s=%s %d %s", childVariable, role, position, argument))
	child.Stderr = os.Stderr
	_, err := child.StdinPipe()
	require.NoError(b, err)
	output, err = child.StdoutPipe()
	require.NoError(b, err)
	require.NoError(b, child.Start())
	b.Cleanup(func() { _ = child.Wait() })
	return child.Process.Pid, output
}

func readProc(b *testing.B, pid int, name string) string {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	require.NoError(b, err)
	return string(text)
}

func number(b *testing.B, text string) float64 {
	n, err := strconv.ParseFloat(text, 64)
	require.NoError(b, err)
	return n
}

// cpuSeconds adds up user and system time, which Linux gives in hundredths of a second.
func cpuSeconds(b *testing.B, pid int) float64 {
	fields := strings.Fields(readProc(b, pid, "stat"))
	return (number(b, fields[13]) + number(b, fields[14])) / 100
}

func peakMegabytes(b *testing.B, pid int) float64 {
	return number(b, regexp.MustCompile(`VmHWM:\s+(\d+)`).FindStringSubmatch(readProc(b, pid, "status"))[1]) / 1024
}

// BenchmarkFlood measures once, whatever b.N is: give it -benchtime 1x.
func BenchmarkFlood(b *testing.B) {
	for position, l := range loads {
		for _, limiter := range limiters {
			if l.front != direct && limiter != "tenantlimit" && limiter != "hold" {
				continue // The others are for gRPC clients.
			}
			b.Run(fmt.Sprintf("case=%s/limiter=%s", l.name, limiter), func(b *testing.B) { measure(b, position, limiter) })
		}
	}
}

func measure(b *testing.B, position int, limiter string) {
	const warmUp, quietRate, quietCalls = 1500 * time.Millisecond, 200, 600
	server, output := startChild(b, "server", position, limiter)
	var addr string
	_, err := fmt.Fscan(output, &addr)
	require.NoError(b, err)
	l := loads[position]
	if l.front != direct {
		_, output = startChild(b, "front", position, addr)
		_, err = fmt.Fscan(output, &addr)
		require.NoError(b, err)
	}
	quiet, err := l.connect(b.Context(), addr)
	require.NoError(b, err)

	if l.shared {
		var sending sync.WaitGroup
		sending.Go(func() { l.send(b.Context(), quiet) })
		b.Cleanup(sending.Wait)
	} else {
		startChild(b, "loud", position, addr)
	}
	time.Sleep(warmUp)

	ctx := b.Context()
	var failed atomic.Int64
	milliseconds := make([]float64, quietCalls)
	start, cpuAtStart := time.Now(), cpuSeconds(b, server)
	pace(ctx, quietRate, quietCalls, func(i int) {
		sent := time.Now()
		err := quiet(ctx, "quiet", new(testpb.Note))
		milliseconds[i] = time.Since(sent).Seconds() * 1000
		if err != nil {
			failed.Add(1)
		}
	})
	b.ReportMetric(100*(cpuSeconds(b, server)-cpuAtStart)/time.Since(start).Seconds(), "%-cpu")
	require.Less(b, failed.Load(), int64(quietCalls), "no quiet call was served")
	b.ReportMetric(float64(failed.Load()), "quiet-failed")
	slices.Sort(milliseconds)
	b.ReportMetric(milliseconds[quietCalls/2], "quiet-p50-ms")
	b.ReportMetric(milliseconds[quietCalls*99/100], "quiet-p99-ms")
	b.ReportMetric(milliseconds[quietCalls-1], "quiet-max-ms")
	b.ReportMetric(peakMegabytes(b, server), "peak-MB")
	b.ReportMetric(0, "ns/op")
}

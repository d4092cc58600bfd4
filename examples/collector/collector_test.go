package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Two servers report to one collector, one by each protocol.
func TestCountsArriveExactly(t *testing.T) {
	server, c := build(t, "../server"), startCollector(t)

	for protocol, endpoint := range map[string]string{"grpc": c.grpc, "http/protobuf": c.http} {
		t.Run(protocol, func(t *testing.T) {
			node := strings.ReplaceAll(protocol, "/", "-")
			url, stop := startServer(t, server,
				"OTEL_EXPORTER_OTLP_ENDPOINT=http://"+endpoint,
				"OTEL_EXPORTER_OTLP_PROTOCOL="+protocol,
				"OTEL_METRIC_EXPORT_INTERVAL=100",
				"OTEL_SERVICE_NAME=shop",
				"OTEL_RESOURCE_ATTRIBUTES=service.instance.id="+node)
			series := func(metric, labels string, value int) string {
				return fmt.Sprintf(`%s{instance=%q,job="shop",%s} %d`, metric, node, labels, value)
			}
			const acme, globex = `tenant_id="acme",tenant_kind="named"`, `tenant_id="globex",tenant_kind="named"`
			const ops = `tenant_id="ops",tenant_kind="named"`
			const anonymous = `tenant_kind="anonymous"`
			const allowed, denied = `ratelimit_outcome="allowed",`, `ratelimit_outcome="denied",ratelimit_rule="main",`

			search(t, url, "acme-token", 5, http.StatusOK)
			search(t, url, "acme-token", 4, http.StatusTooManyRequests)
			search(t, url, "globex-token", 1, http.StatusOK)
			search(t, url, "ops-token", 2, http.StatusOK)
			search(t, url, "", 3, http.StatusOK)
			search(t, url, "", 2, http.StatusTooManyRequests)

			// Gauges are reported only while the server runs.
			c.await(t, node, func(t *assert.CollectT, lines []string) {
				assert.Subset(t, lines, []string{
					series("ratelimit_limit", `ratelimit_rule="main",`+globex, 5),
					series("ratelimit_remaining", `ratelimit_rule="main",`+globex, 4),
					series("ratelimit_remaining", `ratelimit_rule="main",`+acme, 0),
				})
				arrived := name.FindAllString(strings.Join(lines, "\n"), -1)
				missing := slices.DeleteFunc(namesInUse(t), func(n string) bool { return slices.Contains(arrived, n) })
				assert.Empty(t, slices.Compact(slices.Sorted(slices.Values(missing))), "names that did not arrive")
			})

			// The export at shutdown brings the last calls, and repeats none.
			search(t, url, "acme-token", 3, http.StatusTooManyRequests)
			stop()
			c.await(t, node, func(t *assert.CollectT, lines []string) {
				const decisions = "ratelimit_decisions_total"
				assert.ElementsMatch(t, []string{
					series(decisions, allowed+acme, 5),
					series(decisions, denied+acme, 7),
					series(decisions, allowed+globex, 1),
					series(decisions, allowed+ops, 1),
					series(decisions, `ratelimit_outcome="shadow_denied",ratelimit_rule="main",`+ops, 1),
					series(decisions, allowed+anonymous, 3),
					series(decisions, denied+anonymous, 2),
				}, containing(lines, decisions))
			})
		})
	}
}

// name matches the limiter's metrics and labels, but no part of a recorded name.
var name = regexp.MustCompile(`\b(?:ratelimit|tenant)_[\w:]+`)

// unreported holds the names that this server and its calls give no cause to report.
var unreported = []string{
	"ratelimit_store_duration_seconds_bucket", // The memory store is not timed.
	"ratelimit_capacity_wait_seconds_bucket",  // No call waits for a place.
	"ratelimit_limiter",                       // The limiter has no name.
	"ratelimit_pool",                          // No call is refused by a pool.
	"ratelimit_reason",                        // No rule is named capacity.
}

// namesInUse returns what the rules and the dashboard ask Prometheus for.
func namesInUse(t require.TestingT) (names []string) {
	for _, path := range []string{"../observability/alerts.yaml", "../observability/dashboard.json"} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, n := range name.FindAllString(string(text), -1) {
			if !strings.Contains(n, ":") && !slices.Contains(unreported, n) {
				names = append(names, n)
			}
		}
	}
	require.NotEmpty(t, names)
	return names
}

// A collector is the addresses of one that is running.
type collector struct{ grpc, http, prometheus string }

func startCollector(t *testing.T) collector {
	t.Helper()
	binary, addrs := build(t, "."), freeAddresses(t, 3)
	c := collector{addrs[0], addrs[1], addrs[2]}
	start(t, []string{"COLLECTOR_OTLP_GRPC=" + c.grpc, "COLLECTOR_OTLP_HTTP=" + c.http, "COLLECTOR_PROMETHEUS=" + c.prometheus},
		binary, "--config", "../observability/collector.yaml")
	for _, addr := range addrs {
		require.EventuallyWithT(t, func(collect *assert.CollectT) {
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addr)
			require.NoError(collect, err)
			conn.Close()
		}, processTimeout, 50*time.Millisecond)
	}
	return c
}

// scopeLabel matches the labels that name the instrumentation scope, which no query uses.
var scopeLabel = regexp.MustCompile(`,otel_scope_\w+="[^"]*"`)

// await scrapes the collector until one node's series pass check.
func (c collector) await(t *testing.T, node string, check func(t *assert.CollectT, lines []string)) {
	t.Helper()
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+c.prometheus+"/metrics", nil)
		require.NoError(collect, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(collect, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(collect, err)
		check(collect, containing(strings.Split(scopeLabel.ReplaceAllString(string(body), ""), "\n"), fmt.Sprintf("instance=%q", node)))
	}, processTimeout, 50*time.Millisecond)
}

func containing(lines []string, text string) (found []string) {
	for _, line := range lines {
		if strings.Contains(line, text) {
			found = append(found, line)
		}
	}
	return found
}

func startServer(t *testing.T, binary string, env ...string) (url string, stop func()) {
	t.Helper()
	const free = "127.0.0.1:0"
	p := start(t, env, binary, "-grpc", free, "-http", free, "-admin", free, "-policy", "testdata/limits.yaml")
	for p.stdout.Scan() {
		if addr, ok := strings.CutPrefix(p.stdout.Text(), "HTTP "); ok {
			return "http://" + strings.TrimSpace(addr), p.stop
		}
	}
	require.FailNow(t, "the server printed no HTTP address", p.stdout.Err())
	return "", nil
}

// search makes n calls, each of which must get the status want.
func search(t *testing.T, url, token string, n, want int) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url+"/v1/search", nil)
	require.NoError(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for range n {
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		response.Body.Close()
		require.Equal(t, want, response.StatusCode)
	}
}

package paths

import (
	"encoding/json"
	"fmt"
	"regexp"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.yaml.in/yaml/v4"

	tl "github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func heapNow() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC()
	return heapNow()
}

// lane prints how long work takes, how far it raises the heap, and how much of that it keeps.
func lane(name string, work func() (kept any)) {
	before := liveHeap()
	var done atomic.Bool
	peak := make(chan float64)
	go func() {
		most := before
		for ; !done.Load(); time.Sleep(time.Millisecond) {
			most = max(most, heapNow())
		}
		peak <- max(most, heapNow())
	}()
	start := time.Now()
	kept := work()
	took := time.Since(start)
	done.Store(true)
	fmt.Printf("%-46s %10.2f ms  peak +%6.1f MB  kept %+6.1f MB\n", name, took.Seconds()*1e3, (<-peak-before)/1e6, (liveHeap()-before)/1e6)
	runtime.KeepAlive(kept)
}

// each prints the usual and the longest time of an operation.
func each(name string, times int, op func(i int)) {
	took, longest := make([]float64, times), 0.0
	for i := range took {
		start := time.Now()
		op(i)
		took[i] = float64(time.Since(start)) / 1e3
		longest = max(longest, took[i])
	}
	fmt.Printf("%-46s %10.2f µs  longest %.0f µs\n", name, median(took), longest)
}

// policyOf lists tenants of four kinds.
func policyOf(tenants int, asJSON bool) []byte {
	kinds := [...]string{"{plan: pro}", "{plan: pro, limit: 999999999}", "{limit: 999999999}", "{plan: pro, rules: [{name: daily, limit: 999999999}]}"}
	var tree map[string]any
	var kindTrees []any
	check(yaml.Unmarshal([]byte(realistic), &tree))
	check(yaml.Unmarshal([]byte("["+strings.Join(kinds[:], ",")+"]"), &kindTrees))
	text, listed := []byte(realistic+"tenants:\n"), map[string]any{}
	for i, id := range named("tenant-%d", tenants)() {
		text = fmt.Appendf(text, "  %s: %s\n", id, kinds[i%len(kinds)])
		listed[id] = kindTrees[i%len(kinds)]
	}
	if asJSON {
		tree["tenants"] = listed
		return must(json.Marshal(tree))
	}
	return text
}

// plainPolicy is what a team would unmarshal the same file into, with no checks.
type plainPolicy struct {
	Tenants map[string]struct {
		Plan  string
		Limit int64
		Rules []struct {
			Name  string
			Limit int64
		}
	}
}

func callAll(tenants []string, decide allow) {
	var callers sync.WaitGroup
	for first := range 32 {
		callers.Go(func() {
			for i := first; i < len(tenants); i += 32 {
				decide(tenants[i])
			}
		})
	}
	callers.Wait()
}

// TestSlowLanes prints what the rarer operations cost.
func TestSlowLanes(t *testing.T) {
	if !*measure {
		t.Skip("needs -measure")
	}
	t.Run("load", loadLanes)
	t.Run("change", changeLanes)
	t.Run("collect", collectLanes)
	t.Run("totals", totalsLanes)
	t.Run("script", scriptLanes)
	t.Run("bytes", bytesLanes)
}

func loadLanes(*testing.T) {
	for _, n := range []int{1000, 100_000} {
		for _, format := range []string{"YAML", "JSON"} {
			text, name := policyOf(n, format == "JSON"), fmt.Sprintf("%d tenants in %s: ", n, format)
			var set *policy.Set
			lane(name+"load", func() any {
				set = must(policy.NewSet(must(policyfile.Parse("limits", text))))
				return set
			})
			lane(name+"reload", func() any {
				check(set.Replace(must(policyfile.Parse("limits", text))))
				return nil
			})
			// YAML goes only as far as nodes, since the library takes minutes to fill a map this large.
			lane(name+"the parser alone", func() any {
				if p := new(plainPolicy); format == "JSON" {
					return must(p, json.Unmarshal(text, p))
				}
				check(yaml.Unmarshal(text, new(yaml.Node)))
				return nil
			})
			runtime.KeepAlive(set)
		}
	}
}

func changeLanes(t *testing.T) {
	tenants := many()
	set, small := limiter(t, realistic).Policies(), must(policyfile.Parse("limits.yaml", []byte(realistic)))
	setTenant := func(i int) {
		check(set.SetTenant(tenants[i], policy.Policy{Plan: "pro", Budget: policy.PerMinute(roomy + int64(i))}))
	}
	lane("SetTenant 100,000 times", func() any {
		for i := range tenants {
			setTenant(i)
		}
		return set
	})
	each("one SetTenant among 100,000", 1000, setTenant)
	lane("reload of a small file, 100,000 set from code", func() any {
		check(set.Replace(small))
		return nil
	})
	override := func(until time.Duration) func(int) {
		return func(i int) {
			check(set.SetOverride(policy.Override{Tenant: tenants[i], Budget: policy.PerMinute(5), Reason: "paths", Until: time.Now().Add(until)}))
		}
	}
	each("one override among 100,000 tenants", 9999, override(time.Hour))
	each("one of 2 s, among 10,000 overrides", 1, override(2*time.Second))
	check(set.ReplaceOverrides(nil))
}

func collectLanes(t *testing.T) {
	tenants := many()
	for name, text := range map[string]string{"allowed": oneBudget, "refused": spent} {
		reader := sdk.NewManualReader()
		l := limiter(t, text, tl.WithMeterProvider(sdk.NewMeterProvider(sdk.WithReader(reader))))
		callAll(tenants, admitting(l))
		callAll(tenants, admitting(l))
		each("a collection, 100,000 tenants "+name, 5, func(int) { check(reader.Collect(bg, new(metricdata.ResourceMetrics))) })
	}
}

func totalsLanes(t *testing.T) {
	tenants := many()
	for name, opts := range map[string][]tl.Option{"memory": {tl.WithStore(must(store.NewMemory()))}, "Redis": {onRedis(t)}} {
		l, listed := limiter(t, monthly, opts...), 0
		callAll(tenants, admitting(l))
		lane("Totals of 100,000 tenants in "+name, func() any {
			for _, err := range l.Totals(bg) {
				check(err)
				listed++
			}
			return nil
		})
		assert.Equal(t, len(tenants), listed, "totals")
	}
}

func scriptLanes(t *testing.T) {
	tenants := many()
	client := startRedis(t)
	s := must(redisstore.New(client, redisstore.WithTimeout(5*time.Second)))
	defer s.Close()
	inRedis := func(name string, call func(tenant string) error) {
		for i := range 3000 {
			if i == 1000 {
				client.ConfigResetStat(bg)
			}
			check(call(tenants[i%100]))
		}
		stats := client.Info(bg, "commandstats").Val()
		fmt.Printf("%-46s %10s µs in Redis\n", name, regexp.MustCompile(`evalsha:.*?usec_per_call=([\d.]+)`).FindStringSubmatch(stats)[1])
	}
	for _, n := range []int{1, 5, 32} {
		var counters []store.Counter
		for _, name := range named("rule-%d", n)() {
			counters = append(counters, store.Counter{Name: name, Limit: roomy, Window: time.Minute, Cost: 1})
		}
		inRedis(fmt.Sprintf("our script, %d counters", n), func(tenant string) error { return s.Take(bg, tenant, counters, make([]store.Result, n)) })
	}
	script := redis.NewScript(fixedWindow)
	inRedis("a fixed window's script", func(tenant string) error { return script.Run(bg, client, []string{tenant}, 60_000).Err() })
}

func bytesLanes(t *testing.T) {
	tenants := many()
	for _, c := range []struct {
		name string
		side
	}{
		{"one budget", admit(oneBudget)}, {"one budget, with admin", admitWithAdmin}, {"monthly", admit(monthly)}, {"realistic", admitRealistic},
		{"one budget", plain("go-limiter alone", bareGoLimiter)}, {"one budget", plain("x/time/rate", viaRate(roomy, time.Minute))}, {"realistic", stockRealistic},
	} {
		t.Run(c.name, func(t *testing.T) {
			before := liveHeap()
			r := ready(t, c.side, tenants)
			fmt.Printf("%-46s %10.0f B a tenant\n", c.name+": "+c.side.name, (liveHeap()-before)/float64(len(tenants)))
			runtime.KeepAlive(r)
		})
	}
}

var sink int64

// BenchmarkMachine gives the prices that the floors are made of.
func BenchmarkMachine(b *testing.B) {
	epoch := time.Now()
	var mu sync.Mutex
	var word atomic.Int64
	var kept *[64]byte
	counter := counters().find("acme")
	for _, c := range []struct {
		name string
		op   func()
	}{
		{"time.Now", func() { sink = time.Now().UnixNano() }},
		{"time.Since", func() { sink = int64(time.Since(epoch)) }},
		{"mutex", func() { mu.Lock(); sink++; mu.Unlock() }},
		{"atomic", func() { word.Add(1) }},
		{"allocate-64-B", func() { kept = new([64]byte) }},
		{"OTel-Add", func() { counter.count(true) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				c.op()
			}
		})
	}
	runtime.KeepAlive(kept)
}

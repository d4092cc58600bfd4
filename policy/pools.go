package policy

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/duration"
)

// maxPools bounds the series that pools add to the metrics.
const maxPools = 100

// A Pool gives some methods places of their own, such as the methods that use one
// database. Tenants share each pool separately, so a full one delays no call of another.
// A call belongs to the pool with the narrowest pattern that matches it.
//
// Apart from Name and Methods, a field means what it does in [Capacity], and one
// that is zero or nil is taken from there.
type Pool struct {
	_ struct{}

	// Name shows in refusals and metrics. It has up to 63 letters, digits, dots, dashes and underscores.
	Name string
	// Methods lists the pool's patterns. There must be one, and no other pool may list the same.
	Methods []string

	Concurrency int64
	// Max is only for a pool whose Concurrency is [Auto]. Other pools do not inherit it.
	Max  int64
	Wait *time.Duration
	// Streams and Except replace the Capacity's lists for this pool's calls, even if they
	// are empty. They bring no method into the pool.
	Streams, Except []string
	Shadow          *bool
}

// checkRanges checks the numbers that p itself states.
func (p *Pool) checkRanges(ps *problems, at *path) {
	if p.Concurrency < Auto || p.Concurrency > maxCapacity {
		ps.add(at.to("concurrency"), "%d is out of range: a capacity runs from 1 to 1,000,000", p.Concurrency)
	}
	if p.Max < 0 || p.Max > maxCapacity {
		ps.add(at.to("max"), "%d is out of range: a capacity runs from 1 to 1,000,000", p.Max)
	}
	if p.Wait != nil && (*p.Wait < 0 || *p.Wait > maxWait) {
		ps.add(at.to("wait"), "%s is out of range: a wait runs from 0s to 1m", duration.Format(*p.Wait))
	}
}

// A poolCompiler checks the pools of one Capacity, and tells the index of methods about them.
type poolCompiler struct {
	problems *problems
	methods  *methodIndex

	lists  compiled.ListID // This is the last id given out.
	names  map[string]bool
	owners map[string]*compiled.Pool // They are by pattern.
}

// resolve returns p with what it leaves out taken from parent.
func (pc *poolCompiler) resolve(p *Pool, parent *compiled.Pool, at *path) *compiled.Pool {
	p.checkRanges(pc.problems, at)
	pool := *parent
	pool.Name = p.Name
	pool.Max = cmp.Or(p.Max, parent.Max)
	if p.Concurrency != 0 {
		pool.Auto = p.Concurrency == Auto
		pool.Places = int(p.Concurrency)
	}
	if pool.Auto {
		pool.Places = int(cmp.Or(pool.Max, maxCapacity))
	}
	if p.Wait != nil {
		pool.Wait = *p.Wait
	}
	if p.Shadow != nil {
		pool.Shadow = *p.Shadow
	}
	if p.Streams != nil {
		pool.Streams = pc.newList()
		pc.methods.mark(pc.problems, p.Streams, at.to("streams"), compiled.Method{InStreams: []compiled.ListID{pool.Streams}})
	}
	if p.Except != nil {
		pool.Except = pc.newList()
		pc.methods.mark(pc.problems, p.Except, at.to("except"), compiled.Method{InExcept: []compiled.ListID{pool.Except}})
	}
	return &pool
}

func (pc *poolCompiler) newList() compiled.ListID {
	pc.lists++
	return pc.lists
}

// named compiles one entry of Capacity.Pools.
func (pc *poolCompiler) named(p *Pool, parent *compiled.Pool, at *path) *compiled.Pool {
	pc.checkName(p.Name, at.to("name"))
	pool := pc.resolve(p, parent, at)
	switch {
	case pool.Places == 0:
		pc.problems.add(at.to("concurrency"), missingConcurrency)
	case p.Max > 0 && pool.Places > 0 && !pool.Auto:
		pc.problems.add(at.to("max"), maxWithoutAuto)
	}
	pc.claimMethods(pool, p.Methods, at.to("methods"))
	return pool
}

func (pc *poolCompiler) checkName(name string, at *path) {
	switch {
	case name == "":
		pc.problems.add(at, "is missing: every pool needs one")
	case !ruleName.MatchString(name):
		pc.problems.add(at, "%.80q is not a pool name: "+nameAdvice, name)
	case pc.names[name]:
		pc.problems.add(at, "%q is repeated: each pool needs its own name", name)
	}
	pc.names[name] = true
}

func (pc *poolCompiler) claimMethods(pool *compiled.Pool, patterns []string, of *path) {
	if len(patterns) == 0 {
		pc.problems.add(of, "is missing: list the patterns of the calls that use this pool")
	}
	for i, pattern := range patterns {
		at := of.to(strconv.Itoa(i))
		if !checkPattern(pc.problems, at, pattern) {
			continue
		}
		switch owner := pc.owners[pattern]; {
		case owner == nil:
			pc.owners[pattern] = pool
			pool.Patterns = append(pool.Patterns, pattern)
			pc.methods.add(pattern, compiled.Method{Pools: []*compiled.Pool{pool}})
		case owner != pool:
			pc.problems.add(at, "%.80q is also in the pool %.80q: a call belongs to one pool", pattern, owner.Name)
		}
	}
	slices.Sort(pool.Patterns)
}

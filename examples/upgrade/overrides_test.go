package upgrade_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
)

const overridesKey = "tenantlimit:v1:overrides"

var eachUser = policy.Rule{Name: "each-user", Per: policy.ByKey, Key: "user", Budget: policy.PerHour(2)}

// An overrider is a node of either release.
type overrider interface {
	set(o policy.Override) policy.Override
	clear(tenant string) (found bool)
	overrides() []string
}

func (n *oldNode) set(o policy.Override) policy.Override {
	limit, _ := o.Budget.Limit()
	n.ask(request{Op: "set", Tenant: o.Tenant, Limit: limit, Window: o.Budget.Window(), Reason: o.Reason, By: o.By, Until: o.Until})
	return o
}

func (n *oldNode) clear(tenant string) bool { return n.ask(request{Op: "clear", Tenant: tenant}).Found }
func (n *oldNode) overrides() []string      { return n.ask(request{Op: "overrides"}).Overrides }

// A newNode runs this code. While cut is set, it cannot reach Redis.
type newNode struct {
	t        *testing.T
	policies *policy.Set
	shared   *redisoverrides.Store
	cut      atomic.Bool
}

// Allow implements [redis.Limiter].
func (n *newNode) Allow() error {
	if n.cut.Load() {
		return errors.New("cut off")
	}
	return nil
}

func (*newNode) ReportResult(error) {}

func startNew(t *testing.T, server *redistest.Server) *newNode {
	n, logger := &newNode{t: t}, slog.New(slog.NewTextHandler(t.Output(), nil))
	var err error
	n.policies, err = policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerHour(5), Rules: []policy.Rule{eachUser}}}, policy.WithLogger(logger))
	require.NoError(t, err)
	client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Limiter: n}))
	n.shared, err = redisoverrides.New(client, n.policies, redisoverrides.WithLogger(logger))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.shared.Close()) })
	return n
}

func (n *newNode) set(o policy.Override) policy.Override {
	require.NoError(n.t, n.shared.SetOverride(context.Background(), o))
	return o
}

func (n *newNode) clear(tenant string) bool {
	found, err := n.shared.ClearOverride(context.Background(), tenant, "ops")
	require.NoError(n.t, err)
	return found
}

func (n *newNode) overrides() []string { return describe(n.policies.Overrides()) }

func describe(overrides []policy.Override) []string {
	var lines []string
	for _, o := range overrides {
		lines = append(lines, fmt.Sprintf("%q %v %q %q %d", o.Tenant, o.Budget, o.Reason, o.By, o.Until.UnixMilli()))
	}
	return lines
}

func override(tenant string, limit int64) policy.Override {
	return policy.Override{Tenant: tenant, Budget: policy.Per(limit, 36*time.Hour), Reason: `a "quoted" <reason>`, By: "Zoë", Until: time.Now().Add(time.Hour)}
}

// A fleet is an old node and a new one on one Redis.
type fleet struct {
	t      *testing.T
	server *redistest.Server
	old    *oldNode
	new    *newNode
}

// eachFleet runs test on a fleet for each release.
func eachFleet(t *testing.T, test func(t *testing.T, f fleet)) {
	eachRelease(t, func(t *testing.T, r *release) {
		server := redistest.Start(t)
		test(t, fleet{t: t, server: server, old: startOld(t, r, server), new: startNew(t, server)})
	})
}

func (f fleet) restartRedis() {
	f.server.Kill()
	f.server.Start()
}

// agree checks that both nodes come to have just these overrides. A write makes
// a node read and repair first, so one on each shows that neither undoes anything.
func (f fleet) agree(want ...policy.Override) {
	f.t.Helper()
	nodes := []overrider{f.new, f.old}
	for _, n := range nodes {
		redistest.Await(f.t, "the node has the overrides", func() bool { return slices.Equal(n.overrides(), describe(want)) })
	}
	for _, n := range nodes {
		assert.False(f.t, n.clear("nobody"))
		assert.Equal(f.t, describe(want), n.overrides())
	}
}

func TestEachReleaseHonorsTheOthersOverrides(t *testing.T) {
	eachFleet(t, func(t *testing.T, f fleet) {
		for _, pair := range [][2]overrider{{f.old, f.new}, {f.new, f.old}} {
			first, second := pair[0], pair[1]
			anonymous, acme, odd := first.set(override("", 0)), first.set(override("acme", 1e12)), first.set(override("s:\xff {}\n", 7))
			f.agree(anonymous, acme, odd)

			assert.True(t, second.clear(""))
			lowered := second.set(override("acme", 3))
			f.agree(lowered, odd)

			// The very record that was cleared comes back.
			first.set(anonymous)
			assert.True(t, first.clear("acme"))
			f.agree(anonymous, odd)

			assert.True(t, second.clear(""))
			assert.True(t, second.clear(odd.Tenant))
			f.agree()
		}
		f.old.ask(request{Op: "health"})
		assert.NoError(t, f.new.shared.Err())
	})
}

func TestAnOldNodeReadsEveryKindOfOverride(t *testing.T) {
	eachFleet(t, func(_ *testing.T, f fleet) {
		var want []policy.Override
		for i, budget := range []policy.Budget{policy.Unlimited(), policy.Budget{}.WithLimit(0), policy.Budget{}.WithWindow(1500 * time.Microsecond)} {
			o := override(fmt.Sprint(i), 1)
			o.Budget = budget
			want = append(want, f.new.set(o))
		}
		f.agree(want...)
	})
}

func TestANewNodeCatchesUpWithAnOldOne(t *testing.T) {
	eachFleet(t, func(_ *testing.T, f fleet) {
		f.new.set(override("cleared", 0))
		f.new.set(override("raised", 0))
		f.new.cut.Store(true)
		f.old.set(override("cleared", 1))
		f.old.clear("cleared")
		f.old.set(override("raised", 1))
		raised := f.old.set(override("raised", 2))
		f.new.cut.Store(false)
		f.agree(raised)
	})
}

func TestAnOldNodesChangesSurviveAnOldSnapshot(t *testing.T) {
	eachFleet(t, func(t *testing.T, f fleet) {
		f.new.cut.Store(true)
		unstamped := f.old.set(override("unstamped", 0))
		f.server.Do("save")
		f.new.cut.Store(false)
		f.agree(unstamped)
		f.old.clear("unstamped")
		added := f.old.set(override("added", 0))
		f.agree(added)

		f.restartRedis()
		redistest.Await(t, "the hash is repaired", func() bool { return f.server.Admin.HExists(t.Context(), overridesKey, "t:added").Val() })
		f.agree(added)
	})
}

func TestAnOldNodesStaleCopyDoesNotUndoLaterChanges(t *testing.T) {
	eachFleet(t, func(t *testing.T, f fleet) {
		f.agree(f.new.set(override("cleared", 0)), f.new.set(override("raised", 0)), f.new.set(override("reset", 0)))
		f.old.freeze()
		f.new.clear("cleared")
		raised := f.new.set(override("raised", 1))
		f.new.cut.Store(true)
		f.restartRedis()

		f.old.thaw()
		redistest.Await(t, "the old node has restored its copy", func() bool { return f.server.Do("exists", overridesKey) == "1" })
		reset := f.old.set(override("reset", 2))
		f.new.cut.Store(false)
		f.agree(raised, reset)
	})
}

func TestAnOldNodeNeitherAppliesNorErasesARulesOverride(t *testing.T) {
	eachFleet(t, func(t *testing.T, f fleet) {
		rule, key := override("acme", 900), override("acme", 0)
		rule.Rule, key.Rule, key.Key = eachUser.Name, eachUser.Name, "user=ann"
		f.new.set(rule)
		f.new.set(key)
		// A node that starts now knows only what Redis holds. The first is cut off, so that it cannot repair anything.
		check := func(main ...policy.Override) {
			t.Helper()
			assert.False(t, f.old.clear("nobody"), "a write makes the old node read first")
			assert.Equal(t, describe(main), f.old.overrides())
			witness := startNew(t, f.server)
			require.NoError(t, witness.shared.Close())
			assert.Equal(t, describe(append(main, rule, key)), witness.overrides())
		}
		f.new.cut.Store(true)
		check()
		check(f.old.set(override("acme", 3)))
		assert.True(t, f.old.clear("acme"))
		assert.False(t, f.old.clear("acme"))
		check()
		f.old.ask(request{Op: "health"})

		// The old node is the first to fill an empty Redis, and the new one still puts its own back.
		main := f.old.set(override("acme", 4))
		f.restartRedis()
		redistest.Await(t, "the old node has restored its copy", func() bool { return f.server.Do("exists", overridesKey) == "1" })
		f.new.cut.Store(false)
		redistest.Await(t, "the new node has restored the rest", func() bool { return f.server.Do("dbsize") == "2" })
		check(main)
	})
}

// Quotas is built inside each release that has quotas. It stores what the earlier
// ones could not, in the Redis server and the file that its arguments name.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type adjustingStore interface {
	store.Store
	store.Adjuster
}

// use leaves 1,150 units in the counter: 600 taken, 150 of them refunded, and 700 overdrawn.
func use(ctx context.Context, s adjustingStore, c store.Counter) {
	c.Refundable = true
	costing := func(cost int64) []store.Counter {
		c.Cost = cost
		return []store.Counter{c}
	}
	results := make([]store.Result, 1)
	check(s.Take(ctx, "acme", costing(600), results))
	check(s.Refund(ctx, "acme", costing(150), []store.Receipt{results[0].Receipt}))
	check(s.Overdraw(ctx, "acme", costing(700), results))
}

func main() {
	ctx, client := context.Background(), redis.NewClient(&redis.Options{Addr: os.Args[1]})
	// The test has the same two counters.
	rolling := store.Counter{Name: "tokens", Limit: 1000, Window: time.Hour}
	quota := store.Counter{Name: "yearly", Limit: 1000, Window: 365 * 24 * time.Hour, Algorithm: store.Fixed, Period: store.Year,
		Calendar: &store.Calendar{Anchor: time.Now().AddDate(0, 0, -100)}}

	shared, err := redisstore.New(client, redisstore.WithTimeout(10*time.Second))
	check(err)
	use(ctx, shared, rolling)
	use(ctx, shared, quota)
	check(shared.Close())

	file, err := filestore.Open(os.Args[2])
	check(err)
	use(ctx, file, quota)
	check(file.Close())

	rule := policy.Rule{Name: "each-user", Per: policy.ByKey, Key: "user", Budget: policy.PerHour(2)}
	policies, err := policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerHour(5), Rules: []policy.Rule{rule}}})
	check(err)
	overrides, err := redisoverrides.New(client, policies)
	check(err)
	for _, o := range []policy.Override{
		{Budget: policy.Unlimited()},
		{Rule: rule.Name, Budget: policy.Budget{}.WithWindow(time.Minute)},
		{Rule: rule.Name, Key: "user=ann", Budget: policy.Budget{}.WithLimit(0)},
	} {
		o.Tenant, o.Reason, o.Until = "acme", "a test", time.Now().Add(time.Hour)
		check(overrides.SetOverride(ctx, o))
	}
	check(overrides.Close())
}

// Node is built inside the released source. It answers gob requests on its
// standard input, with the Redis server that its argument names.
package main

import (
	"context"
	"encoding/gob"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// The test has the same two types.
type request struct {
	Op, Tenant string
	Counters   []store.Counter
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

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	leases := flag.Bool("leases", false, "lease from busy budgets")
	flag.Parse()
	client := redis.NewClient(&redis.Options{Addr: flag.Arg(0)})
	options := []redisstore.Option{redisstore.WithTimeout(10 * time.Second)}
	if *leases {
		options = append(options, redisstore.WithLeases())
	}
	counters := must(redisstore.New(client, options...))
	policies := must(policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerHour(5)}}))
	overrides := must(redisoverrides.New(client, policies))

	ctx, in, out := context.Background(), gob.NewDecoder(os.Stdin), gob.NewEncoder(os.Stdout)
	for {
		var q request
		if in.Decode(&q) != nil {
			return
		}
		r := reply{Results: make([]store.Result, len(q.Counters))}
		var err error
		switch q.Op {
		case "take":
			err = counters.Take(ctx, q.Tenant, q.Counters, r.Results)
		case "peek":
			err = counters.Peek(ctx, q.Tenant, q.Counters, r.Results)
		case "reset":
			err = counters.Reset(ctx, q.Tenant, q.Counters)
		case "close":
			err = counters.Close()
		case "set":
			err = overrides.SetOverride(ctx, policy.Override{Tenant: q.Tenant, Budget: policy.Per(q.Limit, q.Window), Reason: q.Reason, By: q.By, Until: q.Until})
		case "clear":
			r.Found, err = overrides.ClearOverride(ctx, q.Tenant, q.By)
		case "health":
			err = overrides.Err()
		default:
			err = fmt.Errorf("no operation %q", q.Op)
		}
		if err != nil {
			r.Err = err.Error()
		}
		if err := out.Encode(r); err != nil {
			log.Fatal(err)
		}
	}
}

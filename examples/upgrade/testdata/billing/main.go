// Billing is built inside each release that has quotas. Its arguments are a Redis server and a policy file.
// For each tenant named on its standard input, it admits a call and takes from a quota of its own, and prints a line.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	counters := must(redisstore.New(redis.NewClient(&redis.Options{Addr: os.Args[1]}), redisstore.WithTimeout(10*time.Second)))
	limiter := must(tenantlimit.New(must(policy.NewSet(must(policyfile.Load(os.Args[2])))), tenantlimit.WithStore(counters)))
	ctx, quota := context.Background(), tenantlimit.Quota{Name: "emails", Budget: policy.PerPeriod(1_000_000, policy.Month)}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		_, release, err := limiter.Admit(ctx, tenantlimit.Call{Tenant: lines.Text(), Method: "/a"})
		must(release, err)()
		must(limiter.Take(ctx, lines.Text(), 1, quota))
		fmt.Println("served")
	}
}

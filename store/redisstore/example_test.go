package redisstore_test

import (
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func Example() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	defer client.Close()

	counters, err := redisstore.New(client, redisstore.WithLeases())
	if err != nil {
		log.Fatal(err)
	}
	defer counters.Close()

	policies, err := policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerMinute(60_000)}})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies, tenantlimit.WithStore(counters))
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
}

package paths

import (
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	tl "github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// startRedis returns a client of a new server.
func startRedis(tb testing.TB) *redis.Client {
	server := redistest.Start(tb)
	return redistest.Closing(tb, redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 66}))
}

// onRedis is patient, so that a stall of the machine slows it as it does the peers, and does not fail it.
func onRedis(tb testing.TB, opts ...redisstore.Option) tl.Option {
	s := must(redisstore.New(startRedis(tb), append(opts, redisstore.WithTimeout(5*time.Second))...))
	tb.Cleanup(func() { check(s.Close()) })
	return tl.WithStore(s)
}

func counted(decide allow) allow {
	r := counters()
	return func(tenant string) bool { return r.find(tenant).count(decide(tenant)) }
}

// fixedWindow is the least that a limiter's script can do.
const fixedWindow = `local n = redis.call('INCR', KEYS[1])
if n == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return {n, redis.call('PTTL', KEYS[1])}`

// leasedSides has the same peers. They ask Redis on every call, where we decide most calls from a lease.
var leasedSides = append([]side{
	plain("ours", func(tb testing.TB) allow {
		return admitting(limiter(tb, oneBudget, onRedis(tb, redisstore.WithLeases())))
	}),
}, redisSides[1:]...)

var redisSides = []side{
	plain("ours", func(tb testing.TB) allow { return admitting(limiter(tb, oneBudget, onRedis(tb))) }),
	plain("redis_rate", func(tb testing.TB) allow {
		// At a higher rate its state expires at once, and it has nothing to write.
		l, limit := redis_rate.NewLimiter(startRedis(tb)), redis_rate.Limit{Rate: roomy / 1000, Burst: roomy, Period: time.Minute}
		return counted(func(tenant string) bool {
			r, err := l.Allow(bg, tenant, limit)
			return err == nil && r.Allowed > 0
		})
	}),
	plain("ulule", func(tb testing.TB) allow {
		l := ulule.New(must(ululeredis.NewStore(startRedis(tb))), ulule.Rate{Limit: roomy, Period: time.Minute})
		return counted(func(tenant string) bool {
			c, err := l.Get(bg, tenant)
			return err == nil && !c.Reached
		})
	}),
	// This stands in for rueidislimiter: a fixed window, over a client that pipelines by itself.
	plain("rueidis", func(tb testing.TB) allow {
		client := must(rueidis.NewClient(rueidis.ClientOption{
			InitAddress: []string{startRedis(tb).Options().Addr}, DisableCache: true, ForceSingleClient: true, PipelineMultiplex: -1,
		}))
		tb.Cleanup(client.Close)
		script, window := rueidis.NewLuaScript(fixedWindow), []string{"60000"}
		return counted(func(tenant string) bool {
			reply, err := script.Exec(bg, client, []string{tenant}, window).AsIntSlice()
			return err == nil && reply[0] <= roomy
		})
	}),
	plain("floor", func(tb testing.TB) allow {
		client := startRedis(tb)
		return func(string) bool { return client.Ping(bg).Err() == nil }
	}),
}

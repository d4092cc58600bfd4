package paths

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

const (
	// roomy is a limit that no run reaches.
	roomy  = 1_000_000_000
	method = "/demo.v1.Api/Get"
)

const (
	oneBudget = `default: {limit: 1000000000, window: 1m}`
	spent     = `default: {limit: 1, window: 1h}`
	// sparse is 600 a minute with the clock sped up. Each call opens a slot, as it does for any tenant well within its limit.
	sparse      = `default: {limit: 600, window: 10ms}`
	twoBudgets  = `default: {limit: 1000000000, window: 1m, burst: 100000000}`
	fiveBudgets = `default: {limit: 1000000000, window: 1m, burst: 100000000, rules: [
  {name: hourly, limit: 10000000000, window: 1h}, {name: daily, limit: 100000000000, window: 1d}, {name: reads, methods: [/demo.v1.Api/*], limit: 1000000000, window: 1m}]}`
	monthly = `default: {limit: 1000000000, period: month}`
	tokens  = `default: {limit: 1000000000, window: 1m, rules: [{name: tokens, unit: tokens, reserve: 100, limit: 1000000000000, window: 1m}]}`
	// In busyTokens, the tokens' counter has as many slots as one that has been in use for a whole window.
	busyTokens    = `default: {limit: 1000000000, window: 1m, rules: [{name: tokens, unit: tokens, reserve: 100, limit: 1000000000000, window: 10ms}]}`
	messages      = `default: {limit: 1000000000, window: 1m, messages: {limit: 1000000000, window: 1m}}`
	perAddress    = `default: {limit: 1000000000, window: 1m, rules: [{name: addresses, per: address, limit: 1000000000, window: 1m}]}`
	monthlyTokens = `default: {limit: 1000000000, window: 1m, rules: [{name: tokens, unit: tokens, reserve: 100, limit: 1000000000000, period: month}]}`
	capacity      = oneBudget + `
capacity: {concurrency: 1000}`
	pools = oneBudget + `
capacity:
  concurrency: 1000
  pools:
    - {name: db, methods: [/demo.v1.Orders/*]}
    - {name: partner, methods: [/demo.v1.Rates/*]}`
	realistic = `
default: {limit: 600, window: 1m}
plans:
  pro:
    limit: 1000000000
    burst: 100000000
    concurrency: 200
    rules:
      - {name: daily, limit: 100000000000, window: 1d}
      - {name: reads, methods: [/demo.v1.Api/*], limit: 1000000000, window: 1m}
      - {name: per-user, per: key, key: user, limit: 1000000000, window: 1m}
`
)

func named(format string, n int) func() []string {
	return func() (ids []string) {
		for i := range n {
			ids = append(ids, fmt.Sprintf(format, i))
		}
		return ids
	}
}

var (
	one         = named("tenant-%d", 1)
	hundred     = named("tenant-%d", 100)
	thousand    = named("tenant-%d", 1000)
	tenThousand = named("tenant-%d", 10_000)
	many        = named("tenant-%d", 100_000)
	spiffe      = named("spiffe://cluster.local/ns/team-%03d/sa/default", 100)
	// These ids have 203 bytes, and differ only in the middle three.
	longIDs = named(strings.Repeat("org/", 25)+"%03d"+strings.Repeat("/svc", 25), 100)
)

func uuids() (ids []string) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		ids = append(ids, fmt.Sprintf("%08x-%04x-4%03x-8%03x-%012x",
			random.Uint32(), random.Uint32N(1<<16), random.Uint32N(1<<12), random.Uint32N(1<<12), random.Uint64N(1<<48)))
	}
	return ids
}

func admitSides(ours side, limit int, window time.Duration) []side {
	return []side{ours, plain("x/time/rate", viaRate(limit, window)), plain("go-limiter", viaGoLimiter(limit, window)), plain("floor", floor)}
}

var paths = []path{
	{"admit", hundred, 0, admitSides(admit(oneBudget), roomy, time.Minute)},
	{"admit-one-tenant", one, 0, admitSides(admit(oneBudget), roomy, time.Minute)},
	{"admit-100k", many, 0, admitSides(admit(oneBudget), roomy, time.Minute)},
	{"admit-spiffe-ids", spiffe, 0, admitSides(admit(oneBudget), roomy, time.Minute)},
	{"admit-long-ids", longIDs, 0, admitSides(admit(oneBudget), roomy, time.Minute)},
	{"admit-uuids", uuids, 0, admitSides(admit(oneBudget), roomy, time.Minute)},
	{"admit-listed-100k", many, 0, admitSides(admitListed, roomy, time.Minute)},
	{"admit-overridden", hundred, 0, admitSides(admitOverridden, roomy, time.Minute)},
	{"admit-sparse", thousand, 0, admitSides(admit(sparse), 600, 10*time.Millisecond)},
	{"admit-with-admin", hundred, 0, admitSides(admitWithAdmin, roomy, time.Minute)},
	{"admit-refused", hundred, 0, refusing(admitSides(admit(spent), 1, time.Hour)[:3])},
	{"admit-refused-100k", many, 0, refusing(admitSides(admit(spent), 1, time.Hour)[:3])},
	{"burst", hundred, 0, []side{admit(twoBudgets), plain("x/time/rate", stockBudgets(2))}},
	{"five-budgets", hundred, 0, []side{admit(fiveBudgets), plain("x/time/rate", stockBudgets(5))}},
	{"rules-20", hundred, 0, matchingRules(20)},
	{"rules-200", hundred, 0, matchingRules(200)},
	{"rules-2-of-1000", hundred, 0, twoOfAThousandRules()},
	{"methods-1000", hundred, 0, aThousandMethods()},
	{"per-address", hundred, 0, []side{admitByAddress, stockByAddress}},
	{"per-address-one-tenant", one, 0, []side{admitByAddress, stockByAddress}},
	{"realistic", hundred, 0, []side{admitRealistic, stockRealistic}},
	{"realistic-100k", many, 0, []side{admitRealistic, stockRealistic}},
	{"monthly", hundred, 0, []side{admit(monthly), plain("by-hand", stockMonthly), plain("go-limiter", viaGoLimiter(roomy, 31*24*time.Hour))}},
	{"tokens", hundred, 0, []side{reserveAndCharge(tokens), plain("x/time/rate", stockTokens)}},
	{"tokens-busy", hundred, 0, []side{reserveAndCharge(busyTokens), plain("x/time/rate", stockTokens)}},
	{"tokens-monthly-file", hundred, 0, []side{reserveOnFile, plain("by-hand", stockMonthlyTokens)}},
	{"capacity", hundred, 0, gatedSides(capacity, method)},
	{"pools", hundred, 0, gatedSides(pools, method, "/demo.v1.Orders/Get", "/demo.v1.Rates/Get")},
	{"take", hundred, 0, []side{take, plain("go-limiter", stockTake)}},
	{"take-100k", many, 0, []side{take, plain("go-limiter", stockTake)}},
	{"store-limit-100", thousand, 0, []side{plain("ours", bareStore), plain("go-limiter", bareGoLimiter), plain("floor", floor)}},

	{"unary", hundred, 0, []side{ourInProcess(oneBudget), inProcess(middleware(roomy, false)), inProcess(onlyMetadata(false))}},
	{"unary-no-headers", hundred, 0, []side{inProcess(ourUnaryNoHeaders), inProcess(middlewareNoHeaders)}},
	{"unary-proxied", hundred, 0, []side{viaProxy(ourUnaryBehindProxy), viaProxy(middlewareBehindProxy)}},
	{"unary-refused", hundred, 0, refusing([]side{ourInProcess(spent), inProcess(middleware(1, false)), inProcess(onlyMetadata(true))})},
	{"unary-refused-details", hundred, 0, refusing([]side{ourInProcess(spent), inProcess(middleware(1, true))})},
	{"unary-refused-waits", tenThousand, 0, refusing([]side{withDifferentWaits(ourInProcess), inProcess(middleware(1, false))})},
	{"unary-refused-waits-details", tenThousand, 0, refusing([]side{withDifferentWaits(ourInProcess), inProcess(middleware(1, true))})},
	{"loopback", hundred, 16, []side{loopback(ourUnary(oneBudget)), loopback(middleware(roomy, false)), loopback(noLimiter)}},
	{"loopback-no-headers", hundred, 16, []side{loopback(ourUnaryNoHeaders), loopback(middlewareNoHeaders), loopback(noLimiter)}},
	{"loopback-refused", hundred, 16, refusing([]side{loopback(ourUnary(spent)), loopback(middleware(1, false))})},
	{"stream-recv", hundred, 0, []side{onStreams("ours", ourStream(messages), recv), onStreams("x/time/rate", stockStream, recv)}},
	{"stream-send", hundred, 0, []side{onStreams("ours", ourStream(messages), send), onStreams("sync.Map", stockStream, send)}},

	{"http", hundred, 0, []side{ourHTTP(oneBudget), viaHTTPRate(roomy), stockHTTP(roomy), onlyHTTPHeaders}},
	{"http-refused", hundred, 0, refusing([]side{ourHTTP(spent), viaHTTPRate(1), stockHTTP(1)})},
	{"http-refused-waits", tenThousand, 0, refusing([]side{withDifferentWaits(ourHTTP), viaHTTPRate(1), stockHTTP(1)})},
	{"gateway", hundred, 0, []side{ourGateway(oneBudget), stockGateway(roomy)}},
	{"gateway-refused", hundred, 0, refusing([]side{ourGateway(spent), stockGateway(1)})},
	{"gateway-refused-waits", tenThousand, 0, refusing([]side{withDifferentWaits(ourGateway), stockGateway(1)})},
	{"gateway-loopback", hundred, 16, dialingGateways()},

	{"redis-1-caller", hundred, 1, redisSides},
	{"redis-64-callers", hundred, 64, redisSides},
	{"redis-64-one-tenant", one, 64, redisSides},
	{"redis-64-leases", hundred, 64, leasedSides},
}

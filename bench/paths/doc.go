// Package paths times each path that users call, beside peers that do the same job in the same run.
//
//	make paths                       a Markdown table of every path, in about three minutes
//	make paths PATHS='tokens|^http'  the paths whose names match
//	make lanes                       the rarer operations: loading, collecting, listing, and memory
//
// For a profile, run one side of one path:
//
//	go test -run '^$' -bench 'Paths/^tokens$/ours' -cpu 1 -cpuprofile cpu.out
//
// # Method
//
// A path is one kind of call, such as Admit under a monthly quota, or an HTTP refusal. A side is one
// way to do its work: ours, a peer, or a floor, which does only what no limiter can avoid. Our side
// uses only the public API. The OpenTelemetry SDK is on for us and for the peers, except in the paths
// of the bare store.
//
// The peers are stock parts, tuned as a careful team would tune them: one look-up for a tenant, one
// reading of the clock, and metric attributes that are built in advance. Where a peer does less than
// we do, its comment says so. Never slow a peer down to improve a ratio.
//
// Every side first calls each tenant, so the times are those of known tenants. The sides then take
// turns of 25 ms, so that a slow spell of the machine falls on all alike. This is done with GOMAXPROCS
// at 1 and then at 2, with one caller for each CPU unless the path says otherwise. A time is the median,
// over the rounds, of the time between calls. The ratio is the median of the fastest peer's time over
// ours in the same round, so above 1 we are quicker. It may differ a little from the ratio of the two times.
//
// Nothing here fails on time. A path fails if a call did not end as it intends, and TestAllocations
// fails if a path allocates more than it needs to.
package paths

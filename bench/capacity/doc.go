// Package capacity measures what the number in `capacity: {concurrency: N}` does to a server
// that one tenant overloads. Run it with `make capacity`, on an idle machine.
//
// Each row is a new server with N places, or with no capacity, and the default wait. The loud
// tenant's callers each send a call as soon as their last has come back, or 10 ms after a refusal.
// Four quiet tenants send at seeded random moments, whether or not earlier calls have come back.
// A quiet call is timed from when it was due, and is lost if it is refused or takes a second.
// Latencies are of the calls that were served. Throughput is the work of all the calls that were
// served within the run, as a share of what the CPUs or the pool could do in that time.
//
// # Handlers that keep a CPU busy
//
// The server is a process of its own, with GOMAXPROCS at 1 or 2, and is called over gRPC on
// loopback. A handler hashes for a number of rounds, which is calibrated once, so a call that is
// interrupted still has all of its work to do. Quiet calls take 2 ms, and use a tenth of one CPU.
// The loud tenant has 32 callers. In the load "short" its calls take 5 ms. In "mixed", one in ten
// takes 240 ms. A row lasts for -duration of real time. The callers share the machine with the
// server, so with two cores the server cannot have all of both.
//
// # Handlers that use a pool
//
// The pool has 16 connections, which it gives out in order of arrival. A handler makes k queries at
// once, each on a connection of its own for 5 to 15 ms, and waits for them all. Quiet calls use a
// tenth of the pool. The loud tenant has 200 callers, which start a second into the run. In the load
// "flood" its queries are like the others. In "blocked" they keep their connections until the run
// ends. A row lasts for 20 s of virtual time, and calls the limiter directly.
package capacity

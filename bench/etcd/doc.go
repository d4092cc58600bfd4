// Package etcd measures fair share on a real server, embedded etcd, beside the same
// server with no limiter. It is a module of its own because etcd has many dependencies.
//
// Five quiet tenants read one small key, 120 times a second in all, whether or not
// their earlier calls have ended. After a calm spell, one loud tenant joins them. Its
// callers each call again as soon as they have an answer, even if that is a refusal.
// The server, the loud tenant and the quiet tenants run in three processes, so that
// they do not share a Go scheduler.
//
// Each case takes about 11 seconds. The subtests are named cpus/load/mode:
//
//	GOWORK=off go test
//	GOWORK=off go test -run 'TestEtcd/cpus=1/load=put' -modes none,auto,64
package etcd

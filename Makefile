MODULES := . examples bench
BIN := $(CURDIR)/.bin
export PATH := $(BIN):$(PATH)
# Each module is built with its own go.mod, as a user would build it.
export GOWORK := off
# A test that lacks a program fails here, where `go test` alone would skip it.
export TENANTLIMIT_NO_SKIP := 1

.PHONY: test test-oldest test-newest test-valkey lint api bench overload soak collector install-check generate screenshot tidy tools

test: test-oldest test-newest
	@.ci/install redis-server curl chromium promtool
	@set -e; for m in examples bench; do (cd $$m && go test -race -timeout 30m ./...); done

# The race detector is off here because the tests of memory size do not run under it.
test-oldest:
	@.ci/install redis-server curl
	go test -timeout 30m ./...

# The workspace raises the library's dependencies to the versions that examples and bench require.
test-newest:
	@.ci/install redis-server curl
	.ci/check-newest
	GOWORK=$(CURDIR)/go.work go test -race -timeout 30m ./...

test-valkey:
	TENANTLIMIT_REDIS_SERVER=valkey-server go test -count 1 ./store/redisstore ./policy/redisoverrides

lint:
	@set -e; for m in $(MODULES) bench/overload bench/etcd examples/collector; do (cd $$m && go vet -tags soak ./... && golangci-lint run ./...); done

api: tools
	.ci/api

bench: tools
	@.ci/install redis-server
	bench/run
	$(MAKE) overload

overload: tools
	@mkdir -p bench/results
	cd bench/overload && go test -count 1 -timeout 60m -results ../results/overload.txt
	cd bench && go run ./charts -overload results/overload.txt ../docs
	cd bench/overload && go test -run '^$$' -bench . -benchtime 200ms -count 10 >../results/overload-speed.txt
	benchstat bench/results/overload-speed.txt
	cd bench/etcd && go test -count 1 -timeout 20m

soak:
	@.ci/install redis-server
	cd examples && go test -tags soak -count 1 -v -timeout 20m ./soak

collector:
	cd examples/collector && go test -count 1 ./...

install-check:
	.ci/install-check

generate: tools
	cd internal/testkit/testpb && buf generate
	cd examples && buf generate

screenshot:
	cd examples && go test -count 1 ./e2e -run Browser -screenshot $(CURDIR)/docs/status-page.png

# Each module is tidied alone, because `go work sync` would raise the library's minimums to the workspace's versions.
tidy:
	@set -e; for m in $(MODULES) bench/overload bench/etcd examples/collector tools; do (cd $$m && go mod tidy); done

tools:
	cd tools && GOBIN=$(BIN) go install tool

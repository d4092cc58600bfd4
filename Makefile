MODULES := . examples bench
BIN := $(CURDIR)/.bin
export PATH := $(BIN):$(PATH)
# Each module is built with its own go.mod, as a user would build it.
export GOWORK := off
# A test that lacks a program fails here, where `go test` alone would skip it.
export TENANTLIMIT_NO_SKIP := 1

# Most parallel tests wait for Redis or a timer, so more run at once than there are cores. `make lint` runs vet.
TEST := go test -vet off -parallel 8 -timeout 30m
# The package that waits longest starts first, so that the others run meanwhile.
LIBRARY := ./store/redisstore ./...
LINT := go vet -tags soak ./... && golangci-lint run --allow-serial-runners ./...

.PHONY: test test-oldest test-newest test-valkey lint lint-library lint-others api bench flood overload capacity soak collector install-check generate screenshot tidy tools

test: test-oldest test-newest
	@.ci/install redis-server curl chromium promtool
	@set -e; for m in examples bench; do (cd $$m && $(TEST) -race ./...); done

# The race detector is off here because the tests of memory size and the long simulations do not run under it.
test-oldest:
	@.ci/install redis-server curl
	$(TEST) $(LIBRARY)

# The workspace raises the library's dependencies to the versions that examples and bench require.
test-newest:
	@.ci/install redis-server curl
	.ci/check-newest
	GOWORK=$(CURDIR)/go.work $(TEST) -race $(LIBRARY)

test-valkey:
	TENANTLIMIT_REDIS_SERVER=valkey-server $(TEST) -count 1 ./store/redisstore ./policy/redisoverrides

lint: lint-library lint-others

lint-library:
	$(LINT)

lint-others:
	@set -e; for m in examples bench bench/overload bench/etcd examples/collector; do (cd $$m && $(LINT)); done

api:
	cd tools && GOBIN=$(BIN) go install golang.org/x/exp/cmd/apidiff
	.ci/api-test
	.ci/api

bench: tools
	@.ci/install redis-server
	bench/run
	$(MAKE) flood
	$(MAKE) overload

flood: tools
	@mkdir -p bench/results
	cd bench && go test ./flood -run '^$$' -bench . -benchtime 1x -count 3 -timeout 20m >results/flood.txt
	benchstat -table .name -row /case -col /limiter bench/results/flood.txt

overload: tools
	@mkdir -p bench/results
	cd bench/overload && go test -count 1 -timeout 20m -results ../results/overload.txt
	cd bench && go run ./charts -overload results/overload.txt ../docs
	cd bench/overload && go test -run '^$$' -bench . -benchtime 200ms -count 10 >../results/overload-speed.txt
	benchstat bench/results/overload-speed.txt
	cd bench/etcd && go test -count 1 -timeout 20m
	go test -C internal/fairqueue -count 1 -timeout 30m -run TestDraws -draws 200 -seed $$(date +%s)

capacity:
	cd bench/capacity && go test -count 1 -timeout 20m -run Sweep -sweep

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

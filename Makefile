MODULES := . examples bench bench/overload bench/etcd tools examples/collector
BIN := $(CURDIR)/.bin
export PATH := $(BIN):$(PATH)
# Each module is built with its own go.mod, as a user would build it.
export GOWORK := off
# A test that lacks a program fails here, where `go test` alone would skip it.
export TENANTLIMIT_NO_SKIP := 1

# Most parallel tests wait for Redis or a timer, so more run at once than there are cores. `make lint` runs vet.
TEST := go test -vet off -parallel 8 -timeout 30m
# Go 1.26's race detector can crash when two timers of a synctest bubble fire at once (go.dev/issue/78156).
# grpc-go's bufconn starts such timers for each connection, so the race detector runs on Go 1.27, which go downloads.
RACE_TEST := GOTOOLCHAIN=go1.27.3 $(TEST) -race
# The package that waits longest starts first, so that the others run meanwhile.
LIBRARY := ./store/redisstore ./...
LINT := go vet -tags soak ./... && golangci-lint run --allow-serial-runners ./...

.PHONY: test test-oldest test-newest test-valkey lint lint-library lint-others api soak collector install-check generate screenshot tidy tidy-check tools
.PHONY: bench paths lanes stores flood overload overload-simulated overload-grpc overload-speed etcd draws capacity
# Two measurements at once would spoil each other.
.NOTPARALLEL:

test: test-oldest test-newest
	@.ci/install redis-server curl chromium promtool
	@set -e; for m in examples bench; do (cd $$m && $(RACE_TEST) ./...); done
	@# The race detector allocates, so TestAllocations runs only without it.
	cd bench && $(TEST) ./paths

# The race detector is off here because the tests of memory size and the long simulations do not run under it.
test-oldest:
	@.ci/install redis-server curl
	$(TEST) $(LIBRARY)

# The workspace raises the library's dependencies to the versions that examples and bench require.
test-newest:
	@.ci/install redis-server curl
	.ci/check-newest
	GOWORK=$(CURDIR)/go.work $(RACE_TEST) $(LIBRARY)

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

bench: paths lanes stores flood overload capacity

# PATHS is a regular expression that picks paths by name.
paths:
	@.ci/install redis-server
	@cd bench/paths && go test -count 1 -timeout 20m -run '^TestPaths$$/($(value PATHS))' -measure

lanes:
	@.ci/install redis-server
	@cd bench/paths && go test -count 1 -timeout 20m -run '^TestSlowLanes$$' -measure

stores: tools
	@.ci/install redis-server
	bench/run

flood: tools
	@mkdir -p bench/results
	cd bench && go test ./flood -run '^$$' -bench . -benchtime 1x -count $(or $(ROUNDS),1) -timeout 30m >results/flood.txt
	benchstat -table .name -row /case -col /limiter bench/results/flood.txt

overload: overload-simulated overload-grpc overload-speed etcd draws

overload-simulated:
	@mkdir -p bench/results
	cd bench/overload && go test -count 1 -timeout 20m -skip TestGRPC -results ../results/overload.txt
	cd bench && go run ./charts -overload results/overload.txt ../docs

overload-grpc:
	cd bench/overload && go test -count 1 -timeout 20m -run TestGRPC

overload-speed: tools
	@mkdir -p bench/results
	cd bench/overload && go test -run '^$$' -bench . -benchtime 100ms -count 6 >../results/overload-speed.txt
	benchstat bench/results/overload-speed.txt

etcd:
	cd bench/etcd && go test -count 1 -timeout 20m

draws:
	bench/draws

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
	@set -e; for m in $(MODULES); do (cd $$m && go mod tidy); done

tidy-check:
	@for m in $(MODULES); do (cd $$m && go mod tidy -diff) || { echo "$$m/go.mod is not tidy: run make tidy" >&2; exit 1; }; done

tools:
	cd tools && GOBIN=$(BIN) go install tool

MODULES := . examples bench
BIN := $(CURDIR)/.bin
export PATH := $(BIN):$(PATH)

.PHONY: test test-valkey collector screenshot lint generate tidy bench tools

# Each module is tested with its own go.mod, as a user would build it.
test: export TENANTLIMIT_NO_SKIP = 1
test:
	@.ci/install redis-server curl chromium promtool
	@set -e; for m in $(MODULES); do (cd $$m && GOWORK=off go test -race ./...); done
	go test ./store # for its tests of size, which leave the race detector off

test-valkey: export TENANTLIMIT_NO_SKIP = 1
test-valkey:
	TENANTLIMIT_REDIS_SERVER=valkey-server go test -count 1 ./store/redisstore ./policy/redisoverrides

# Builds a real OpenTelemetry Collector, which takes minutes, and checks what reaches it.
collector:
	cd examples/collector && GOWORK=off go test -count 1 ./...

screenshot:
	go test -count 1 ./examples/e2e -run Browser -screenshot $(CURDIR)/docs/status-page.png

lint:
	@set -e; for m in $(MODULES); do (cd $$m && go vet ./... && golangci-lint run ./...); done

# Needs buf.
generate: tools
	cd internal/testpb && buf generate
	cd examples && buf generate

tidy:
	go work sync
	@set -e; for m in $(MODULES) tools; do (cd $$m && GOWORK=off go mod tidy); done

bench: tools
	cd bench && go test -run '^$$' -bench . -cpu 1,2 -count 10 -benchtime 200ms > results.txt
	benchstat -col /limiter bench/results.txt

tools:
	cd tools && GOWORK=off GOBIN=$(BIN) go install tool

MODULES := . examples bench
BIN := $(CURDIR)/.bin
export PATH := $(BIN):$(PATH)
# Each module is built with its own go.mod, as a user would build it.
export GOWORK := off
# A test that lacks a program fails here, where `go test` alone would skip it.
export TENANTLIMIT_NO_SKIP := 1

.PHONY: test test-valkey lint api record-api bench soak collector install-check generate screenshot tidy tools

test:
	@.ci/install redis-server curl chromium promtool
	@set -e; for m in $(MODULES); do (cd $$m && go test -race -timeout 30m ./...); done
	go test ./store # for its tests of size, which leave the race detector off

test-valkey:
	TENANTLIMIT_REDIS_SERVER=valkey-server go test -count 1 ./store/redisstore ./policy/redisoverrides

lint:
	@set -e; for m in $(MODULES) examples/collector; do (cd $$m && go vet -tags soak ./... && golangci-lint run ./...); done

api: tools
	.ci/api

record-api: tools
	.ci/api record

bench: tools
	@.ci/install redis-server
	bench/run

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

tidy:
	GOWORK= go work sync
	@set -e; for m in $(MODULES) examples/collector tools; do (cd $$m && go mod tidy); done

tools:
	cd tools && GOBIN=$(BIN) go install tool

module github.com/tenantlimit/tenantlimit

go 1.26.0

// These are minimums, which `go get` forces on every user. Each is the oldest release that passes the tests, back to
// about a year, unless its comment says why not. The newest releases are pinned in examples/go.mod.
require (
	github.com/anishathalye/porcupine v1.1.0
	github.com/gofrs/flock v0.13.0
	github.com/grpc-ecosystem/go-grpc-middleware/v2 v2.3.3
	github.com/grpc-ecosystem/grpc-gateway/v2 v2.27.3
	// This is the first release with Map.AllRelaxed, which lets the sweeper walk the keys without locking them.
	github.com/puzpuzpuz/xsync/v4 v4.4.0
	// Releases before 9.19 ignore Cmder.NoRetry, so they resend a script whose reply was lost and charge a tenant twice.
	// In 9.19, a client's Close hangs while it is reading from a frozen server.
	github.com/redis/go-redis/v9 v9.20.0
	github.com/stretchr/testify v1.11.1
	go.opentelemetry.io/otel v1.38.0
	go.opentelemetry.io/otel/metric v1.38.0
	go.opentelemetry.io/otel/sdk v1.38.0
	go.opentelemetry.io/otel/sdk/metric v1.38.0
	go.opentelemetry.io/otel/trace v1.38.0
	// This is the first stable release. Only release candidates came before it.
	go.yaml.in/yaml/v4 v4.0.0
	golang.org/x/text v0.30.0
	google.golang.org/genproto/googleapis/rpc v0.0.0-20251022142026-3a174f9686a8
	google.golang.org/grpc v1.77.0
	google.golang.org/protobuf v1.36.10
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/go-logr/logr v1.4.3 // indirect
	github.com/go-logr/stdr v1.2.2 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	go.opentelemetry.io/auto/sdk v1.2.1 // indirect
	go.uber.org/atomic v1.11.0 // indirect
	golang.org/x/net v0.46.1-0.20251013234738-63d1a5100f82 // indirect
	golang.org/x/sys v0.37.0 // indirect
	google.golang.org/genproto/googleapis/api v0.0.0-20251022142026-3a174f9686a8 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)

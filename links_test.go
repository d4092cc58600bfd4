package tenantlimit_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatEachPackageLinks(t *testing.T) {
	deps := func(pkg string) string {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		require.NoError(t, err)
		return string(out)
	}
	root := deps(".")
	assert.Contains(t, root, "google.golang.org/grpc\n")
	for _, heavy := range []string{"redis", "filestore", "flock", "yaml", "grpc-gateway", "otel/sdk", "testify"} {
		assert.NotContains(t, root, heavy)
	}
	for _, pkg := range []string{"./admin", "./internal/adminapi", "./gateway", "./httplimit", "./taplimit", "./cmd/tenantlimit", "./tenantlimittest"} {
		imports, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Imports}}", pkg).Output()
		require.NoError(t, err)
		assert.NotRegexp(t, "internal/(compiled|failopen|leases|memory|metrics|pacing|pools)", string(imports), "%s uses the public API or the engine, and not its parts", pkg)
	}
	assert.NotContains(t, deps("./admin"), "redis")
	assert.NotContains(t, deps("./cmd/tenantlimit"), "redis")
	assert.Contains(t, deps("./gateway"), "errdetails", "or a 429 fails to marshal and becomes a 500")
}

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
	for _, heavy := range []string{"redis", "yaml", "grpc-gateway", "otel/sdk", "testify"} {
		assert.NotContains(t, root, heavy)
	}
	assert.NotContains(t, deps("./admin"), "redis")
	assert.NotContains(t, deps("./cmd/tenantlimit"), "redis")
	assert.Contains(t, deps("./gateway"), "errdetails", "or a 429 fails to marshal and becomes a 500")
}

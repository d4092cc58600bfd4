// Package programs finds the programs that some tests run.
package programs

import (
	"os"
	"os/exec"
	"testing"
)

// Find returns the path of the first of names that is installed. If none is,
// it skips the test and says which package has it. With TENANTLIMIT_NO_SKIP
// set, as `make test` does, the test fails instead.
func Find(tb testing.TB, pkg string, names ...string) string {
	tb.Helper()
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	stop := tb.Skipf
	if os.Getenv("TENANTLIMIT_NO_SKIP") != "" {
		stop = tb.Fatalf
	}
	stop("%s is not on the PATH: install the package %s", names[0], pkg)
	return ""
}

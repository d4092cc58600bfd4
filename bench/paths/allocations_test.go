package paths

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
)

// TestAllocations holds the worst paths to what they need to allocate. Unlike a time, that is the same on any machine.
func TestAllocations(t *testing.T) {
	slow.Sequential(t)
	for name, most := range map[string]float64{
		"five-budgets":        0,
		"realistic":           1, // This is the release function.
		"realistic-100k":      2,
		"admit-refused-100k":  1,
		"tokens":              1,
		"tokens-monthly-file": 5,
		"take":                0,
		"unary-refused":       20, // grpc-go needs seven of these to take the trailer.
		"http-refused":        12,
	} {
		t.Run(name, func(t *testing.T) {
			const calls = 20_000
			p := paths[slices.IndexFunc(paths, func(p path) bool { return p.name == name })]
			r := ready(t, p.sides[0], p.tenants())
			// The slack is for what is made now and then, such as a new slot.
			const slack = 0.9
			assert.LessOrEqual(t, r.allocations(r.jobs(1), calls), most+slack, "allocations a call")
			r.assertAsIntended(t)
		})
	}
}

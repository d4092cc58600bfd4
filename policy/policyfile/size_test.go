//go:build !race

package policyfile_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The race detector has sync.Pool drop items, which makes every regexp match allocate.
func TestMistakesCostLessThanParsing(t *testing.T) {
	const items = 20_000
	sound := allocated(func() { mistakes(t, base+"unknown: ["+strings.Repeat("x,", items)+"]") })
	wrong := allocated(func() { assert.Len(t, mistakes(t, base+"exempt: ["+strings.Repeat("x,", items)+"]"), 1001) })
	assert.Less(t, wrong, 2*sound, "the mistakes cost less than parsing them does")
}

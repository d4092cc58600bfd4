package text_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

func TestADigestIsNotItsOwnBound(t *testing.T) {
	digest := text.Bound(strings.Repeat("x", 1000))
	assert.Len(t, digest, text.MaxBound)
	assert.NotEqual(t, digest, text.Bound(digest), "or a tenant could name itself into another's budget")
}

func TestPrintable(t *testing.T) {
	for s, want := range map[string]string{
		"acme": "acme", "müller ag": "müller ag", " acme": `" acme"`, "a\x1b[2J": `"a\x1b[2J"`, "\xff": `"\xff"`, "a\u202eb": `"a\u202eb"`,
	} {
		assert.Equal(t, want, text.Printable(s))
	}
}

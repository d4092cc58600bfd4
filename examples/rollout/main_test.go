package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSuggestedLimitsStopAFloodAndSpareTheUsualTraffic(t *testing.T) {
	r, err := rollOut(t.Context())
	require.NoError(t, err)

	usual := tally{sent: 510}
	assert.Equal(t, step{usual: usual}, r.watch)

	excess := r.enforce.flood.refused
	assert.Greater(t, excess, floodCalls/2)
	assert.Equal(t, step{usual: usual, flood: tally{sent: floodCalls, refused: excess}}, r.enforce)
	assert.Equal(t, step{usual: usual, flood: tally{sent: floodCalls}, floodShadowed: int64(excess)}, r.shadow,
		"shadow refuses nothing, and foretells what enforcing does")

	var out strings.Builder
	r.print(&out)
	assert.Regexp(t, `enforced +0 of 510 +[1-9]\d* of 500\n`, out.String())
}

func TestTheRecipeKeepsABatchFromStarvingItsOwnTenant(t *testing.T) {
	if testing.Short() {
		t.Skip("the batches take seconds")
	}
	c, err := compareBatches(t.Context())
	require.NoError(t, err)

	assert.Positive(t, c.unpaced.batch.refused, "without a Pacer, the batch loses calls")
	for _, r := range []batchResult{c.paced, c.recipe} {
		assert.Equal(t, tally{sent: batchCalls}, r.batch, "no call is lost")
		assert.EqualValues(t, batchCalls, r.handled, "no call is handled twice")
	}
	assert.Positive(t, c.paced.interactive.refused, "a Pacer alone takes the whole budget")
	assert.Equal(t, tally{sent: interactiveCalls}, c.recipe.interactive)

	var out strings.Builder
	c.print(&out)
	assert.Regexp(t, `pace and the recipe +0 of 320 `, out.String())
}

func TestTheGuideShowsThisRecipe(t *testing.T) {
	page, err := os.ReadFile("../../docs/guide.md")
	require.NoError(t, err)
	guide := strings.ReplaceAll(string(page), "\n   ", "\n") // without the indent of numbered lists
	source, err := os.ReadFile("recipe.go")
	require.NoError(t, err)

	assert.Contains(t, guide, "```yaml\n"+watchPolicy+"```")
	assert.Contains(t, guide, "```yaml\n"+recipePolicy+"```")
	for _, name := range []string{"setCaller", "paced"} {
		_, rest, found := strings.Cut(string(source), "\n// "+name+" ")
		require.True(t, found, name)
		function, _, _ := strings.Cut(rest, "\n}\n")
		assert.Contains(t, guide, "// "+name+" "+function+"\n}\n")
	}
}

package main

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
)

// checkThatChangesNameWhatTheyEnd makes each earlier override through first, and ends it at once through second, whose limiter is l.
func checkThatChangesNameWhatTheyEnd(t *testing.T, first, second shell, l *harness.Limiter) {
	t.Helper()
	assert.NotContains(t, first.run(0, "set", "acme", "--block", "--for=1440h", "--reason=unpaid"), "Replaced")
	clamp := second.run(0, strings.Fields("set acme --limit 1 --window 1m --for 30m --reason storm")...)
	assert.Regexp(t, `\nReplaced: blocked until .*, by ops: unpaid\n`, clamp)
	assert.Contains(t, clamp, "does not come back")
	logged := l.Log.Lines("replaced.reason=unpaid")
	require.Len(t, logged, 1)
	assert.Regexp(t, `override set.*reason=storm replaced.budget=.* replaced.until=.* replaced.by=ops`, logged[0])

	assert.NotContains(t, first.run(0, "set", "acme", "--concurrency=4", "--for=1h", "--reason=back\nfill"), "Replaced", "a cap replaces no budget")
	assert.Regexp(t, `\nCleared: 1 per 1m until .*: storm\nCleared: "4 in flight per node until .*: .*back.*fill.*\n`, second.run(0, "clear", "acme"))
	assert.Regexp(t, `budget="1 per 1m.* until=.* reason=storm`, strings.Join(l.Log.Lines("override cleared"), "\n"))
	assert.NotContains(t, first.run(0, "set", "acme", "--block", "--for=1h", "--reason=again"), "Replaced", "it was cleared")
	assert.Regexp(t, `(?s)"replaced": \[.*"limit": 0,.*"again"`, second.run(0, "set", "acme", "--unlimited", "--for=2h", "--reason=paid", "--json"))
}

func TestAChangeNamesWhatItEnds(t *testing.T) {
	sh, l := connect(t)
	checkThatChangesNameWhatTheyEnd(t, sh, sh, l)
}

func TestAChangeNamesWhatAnotherNodeHadSet(t *testing.T) {
	server := redistest.Start(t)
	first, _ := startNode(t, server)
	second, l := startNode(t, server)
	checkThatChangesNameWhatTheyEnd(t, first, second, l)
}

func TestThisNodesOverridesAreCountedApart(t *testing.T) {
	sh, _ := startNode(t, redistest.Start(t))
	sh.run(0, "set", "acme", "--limit=5", "--for=1h", "--reason=x")
	assert.NotContains(t, sh.run(0, "set", "acme", "--block", "--for=1h", "--reason=x", "--this-node"), "Replaced", "the fleet's is only hidden")
	sh.run(0, "set", "globex", "--block", "--for=1h", "--reason=x", "--this-node")
	assert.Contains(t, sh.run(0, "health"), "1 in force, for the whole fleet; 2 for this node only")

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, sh.env["TENANTLIMIT_URL"]+"/", nil)
	require.NoError(t, err)
	request.SetBasicAuth("", strings.TrimSpace(sh.env["TENANTLIMIT_TOKEN"]))
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Contains(t, string(page), "1 in force. They apply to the whole fleet. Another 2 for this node only.")
	assert.Contains(t, string(page), "<small>whole fleet: 1, this node only: 2</small>")
}

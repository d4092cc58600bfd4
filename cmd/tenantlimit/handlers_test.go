package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

func TestTopAndGetShowMethodsAndPeaks(t *testing.T) {
	sh, l := connect(t)
	l.Replace("default: {limit: 3, window: 1h, concurrency: 10}")
	for range 2 {
		_, release, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: "acme", Method: "/a.DB/Scan\x1b[2J"})
		require.NoError(t, err)
		defer release()
	}
	assert.Regexp(t, `^TENANT +TIME +IN FLIGHT .*\nacme +[\d.]+m?s +2 +2 +0 +"/a.DB/Scan\\x1b\[2J" `, sh.run(0, "top", "--by", "time"))
	assert.Regexp(t, `(?s)2 in flight\n.*\n"/a.DB/Scan\\x1b\[2J" .*\nmain +2 per 1h\n\(in flight\) +2 at once`, sh.run(0, "get", "acme"))
}

func TestHealthGivesTheCommandThatCapsASuspect(t *testing.T) {
	var out strings.Builder
	suspect := &adminapi.Suspect{Who: adminapi.WhoIs("acme"), Slowest: adminapi.MethodTime{Method: "/a.DB/Scan", Calls: 120, Time: 480_000}, OthersPerCall: 950, Concurrency: 2}
	newInvocation(t.Context(), nil, nil, &out, &out).printHealth(adminapi.Health{Suspect: suspect})
	assert.Contains(t, out.String(), `
acme may be slowing the server: its calls to /a.DB/Scan take 4.0s each, 480s in all, while other tenants' take 950ms. To cap it:
  tenantlimit set acme --concurrency 2 --for 1h --reason 'slow calls'
`)
}

func TestTheSuggestedCommandSurvivesAShell(t *testing.T) {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("needs bash")
	}
	sh, l := connect(t)
	for _, id := range []string{"acme", "", "-dash", "a b", "$(echo x)", "o'hara", `a\b`, "a\nb\x1b7\xff", "müller", "*"} {
		command := adminapi.Suspect{Who: adminapi.WhoIs(id), Concurrency: 1}.Command()
		assert.Equal(t, command, escapeControls(command))
		words, err := exec.CommandContext(t.Context(), "bash", "-c", `printf '%s\0' `+command).Output()
		require.NoError(t, err)
		sh.run(0, strings.Split(strings.TrimSuffix(string(words), "\x00"), "\x00")[1:]...)

		_, release, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: id})
		require.NoError(t, err)
		assert.Zero(t, l.Offer(1, tenantlimit.Call{Tenant: id}), command)
		release()
	}
}

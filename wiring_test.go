package tenantlimit_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

func TestAnInterceptorChainedTwiceChargesOnce(t *testing.T) {
	for name, rpc := range rpcs {
		l := harness.New(t, `default: {limit: 4, window: 1h, concurrency: 1}`)
		client := harness.Serve(t, l.Limiter,
			grpc.UnaryInterceptor(l.UnaryServerInterceptor()), grpc.StreamInterceptor(l.StreamServerInterceptor())).Client()
		for left := 3; left >= 0; left-- {
			r := rpc(t.Context(), client, "hi")
			require.NoError(t, r.Err, name)
			assert.Equal(t, fmt.Sprint(left), harness.LimiterKeys(r.Header, r.Trailer)["remaining"], name)
		}
		assert.Error(t, rpc(t.Context(), client, "hi").Err, name)
	}
}

func TestAWaitOfOneNanosecondIsARetryAfterOfOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := harness.ServeInBubble(t, harness.New(t, `default: {limit: 1, window: 1m}`).Limiter).Client()
		require.NoError(t, harness.Unary(t.Context(), client, "hi").Err)
		time.Sleep(time.Minute - time.Nanosecond)
		for name, rpc := range rpcs {
			assert.Equal(t, "1", harness.LimiterKeys(rpc(t.Context(), client, "hi").Trailer)["retry-after"], name)
		}
	})
}

func TestCheckMethodsNamesEachPatternThatMatchesNothing(t *testing.T) {
	server := grpc.NewServer()
	defer server.Stop()
	l := harness.New(t, `
default: {limit: 9, window: 1m, rules: [{name: good, methods: [/test.v1.Echo/*, /test.v1.Echo/Chat, /*], limit: 1, window: 1m}]}
exempt: [/healthz, /favicon.ico, /v1.0/*, /v1/echo/*, /GET/v1/export, /.well-known/*, /echo/*, /]`)
	require.ErrorContains(t, l.CheckMethods(server), "register its services")
	testpb.RegisterEchoServer(server, new(harness.Echo))
	require.NoError(t, l.CheckMethods(server), "HTTP paths and gRPC health are left out")

	l.Replace(`
default: {limit: 9, window: 1m}
plans: {pro: {rules: [{name: slip, methods: [/test.v1.ECHO/*], limit: 1, window: 1m}]}}
costs: {/test.v1.Echo/Uplaod: 2}
exempt: [/test.v1.echo/Unary, /healthz]
capacity:
  concurrency: 9
  streams: [/Echo/Download]
  except: [/test.v1/*]
  pools: [{name: slow, methods: [/test.v2.Echo/Chat], concurrency: 1}]`)
	err := l.CheckMethods(server)
	require.Error(t, err)
	var want []string
	for pattern, nearest := range map[string]string{
		"/test.v1.ECHO/*": "Chat", "/test.v1.Echo/Uplaod": "Upload", "/test.v1.echo/Unary": "Unary",
		"/Echo/Download": "Download", "/test.v1/*": "Chat", "/test.v2.Echo/Chat": "Chat",
	} {
		want = append(want, fmt.Sprintf(`tenantlimit: the pattern %q matches no method; the nearest is "/test.v1.Echo/%s"`, pattern, nearest))
	}
	assert.ElementsMatch(t, want, strings.Split(err.Error(), "\n"))
}

func TestAMisnamedKeyIsLogged(t *testing.T) {
	l := harness.New(t, `
default: {limit: 1000, window: 1m, rules: [{name: each-user, per: key, key: user, limit: 60, window: 1m}]}
plans: {pro: {rules: [{name: each-project, per: key, key: project, limit: 60, window: 1m}]}}`)
	callWith := func(names ...string) {
		c := tenantlimit.Call{Tenant: "acme"}
		for _, name := range names {
			c.SetKey(name, "secret")
		}
		l.Decide(c)
	}
	callWith()
	callWith("user")
	callWith("project")
	callWith("spare", "user")
	require.Empty(t, l.Log.Lines("unknown key"))

	for range 300 {
		callWith("project", "user_id")
	}
	lines := l.Log.Lines("unknown key")
	require.Len(t, lines, 1)
	assert.Contains(t, lines[0], "key=user_id rule=each-user wants=user")
	assert.NotContains(t, lines[0], "secret")
}

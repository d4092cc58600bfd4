package gateway_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func TestAFullServerAnswers429(t *testing.T) {
	l := harness.New(t, "default: {limit: 100, window: 1h}\ncapacity: {concurrency: 1, wait: 0s, streams: [/test.v1.Echo/Download]}")
	remote := front(t, harness.Serve(t, l.Limiter))
	urls := []string{remote + "Unary", remote + "Download", inProcess(t, new(harness.Echo), gateway.InProcess(l.Limiter)) + "Unary"}

	_, release, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: "globex"})
	require.NoError(t, err)
	for _, url := range urls {
		r := post(t, url, "hi")
		assert.Equal(t, http.StatusTooManyRequests, r.code, url)
		assert.Contains(t, []string{"1", "2"}, r.header.Get("Retry-After"), url)
		assert.Contains(t, r.body, "the server is full", url)
	}

	// A place may come back just after its call's response, so these calls may wait for it.
	release()
	l.Replace("default: {limit: 100, window: 1h}\ncapacity: {concurrency: 1, wait: 1m, streams: [/test.v1.Echo/Download]}")
	for i, remaining := range []string{"99", "98", "97"} {
		post(t, urls[i], "hi").expect(t, http.StatusOK, "100", remaining)
	}
}

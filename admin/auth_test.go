package admin_test

import (
	"encoding/base64"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func TestWhoMayReadAndWrite(t *testing.T) {
	basic := func(secret string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte("any:"+secret)) }
	for authorization, want := range map[string][2]int{
		"":                       {401, 401},
		"Bearer":                 {401, 401},
		"Bearer " + writer + "x": {401, 401},
		writer:                   {401, 401},
		"Bearer " + reader:       {200, 403},
		basic(writer):            {200, 403},
		"bearer " + writer:       {200, 200},
	} {
		c := open(t, harness.New(t, limits))
		for _, read := range []string{"/", "/health", "/top", "/overrides", "/tenant?tenant=a"} {
			assert.Equal(t, want[0], c.do("GET "+read, "", "Authorization", authorization).Code, "%q %s", authorization, read)
		}
		for _, write := range []string{"DELETE /override", "POST /reset", "PUT /override"} {
			assert.Equal(t, want[1], c.do(write+"?tenant=a", raise, "Authorization", authorization).Code, "%q %s", authorization, write)
		}
		assert.Equal(t, want[1] == 200, len(c.Set.Overrides()) == 1)
	}
}

func TestCrossOriginWritesAreRefused(t *testing.T) {
	c := open(t, harness.New(t, limits))
	assert.Equal(t, 403, c.do("PUT /override?tenant=a", raise, "Origin", "https://elsewhere.test").Code)
	assert.Equal(t, 403, c.do("PUT /override?tenant=a", raise, "Sec-Fetch-Site", "same-site").Code)
	assert.Empty(t, c.Set.Overrides())
	assert.Equal(t, 200, c.do("PUT /override?tenant=a", raise, "Sec-Fetch-Site", "same-origin").Code)
}

func TestThereIsNoHandlerWithoutSoundCredentials(t *testing.T) {
	_, err := admin.New(harness.New(t, limits).Limiter, nil)
	require.ErrorContains(t, err, "an authorizer is required")

	good := admin.Token{Name: "a", Secret: writer, Access: admin.Read}
	for want, tokens := range map[string][]admin.Token{
		"no token":        nil,
		"has no name":     {{Secret: writer, Access: admin.Read}},
		"at least 16":     {{Name: "a", Access: admin.Write}},
		"or newline":      {{Name: "a", Secret: writer + "\n", Access: admin.Write}},
		"Read or Write":   {{Name: "a", Secret: writer}},
		"the same secret": {good, good},
	} {
		_, err := admin.BearerTokens(tokens...)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), writer)
	}
}

package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func words(r response) int { return strings.Count(r.body, `"word"`) }

func TestEachUserHasTheirOwnTokens(t *testing.T) {
	s := start(t, testConfig(t))
	assert.Equal(t, 10, words(s.get(t, "/v1/ask", "ann-token")))
	assert.Equal(t, 10, words(s.get(t, "/v1/ask", "ann-token")))

	cut := s.get(t, "/v1/ask", "ann-token")
	assert.Equal(t, 5, words(cut))
	assert.Contains(t, cut.body, "RATE_LIMIT_EXCEEDED")

	refused := s.get(t, "/v1/ask", "ann-token")
	assert.Equal(t, http.StatusTooManyRequests, refused.code)
	assert.Equal(t, "25", refused.header.Get("X-RateLimit-Limit"))
	assert.NotEmpty(t, refused.header.Get("Retry-After"))
	assert.Contains(t, refused.body, "user-tokens")

	assert.Equal(t, 10, words(s.get(t, "/v1/ask", "bob-token")), "a colleague is untouched")
	assert.Equal(t, http.StatusOK, s.get(t, "/v1/search", "ann-token").code, "and so are her other calls")
}

func TestAShortAnswerCostsOnlyItsWords(t *testing.T) {
	s := start(t, testConfig(t))
	// Seven reserves of 5 would not fit in 25, but seven answers of 3 do.
	for range 7 {
		assert.Equal(t, 3, words(s.get(t, "/v1/ask?text=rope", "ann-token")))
	}
	assert.Equal(t, http.StatusTooManyRequests, s.get(t, "/v1/ask?text=rope", "ann-token").code, "4 are left, and a call reserves 5")
}

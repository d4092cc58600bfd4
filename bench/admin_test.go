package bench

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/admin"
)

// BenchmarkTop asks for the busiest of 100,000 live tenants, while calls go on.
func BenchmarkTop(b *testing.B) {
	l := newLimiter(b, oneBudget)
	h, err := admin.New(l, func(*http.Request, admin.Access) (string, error) { return "bench", nil })
	require.NoError(b, err)
	defer h.Close()
	for _, tenant := range names(100_000) {
		require.True(b, admit(l)(tenant))
	}
	whileCalling(b, admit(l), func() {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/top?by=calls", http.NoBody))
		require.Contains(b, w.Body.String(), `"active_tenants":100000`)
	})
}

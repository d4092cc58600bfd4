//go:build !go1.27

package hold_test

import "net/http"

// allowManyHeaders has nothing to do, since Go 1.26 limits only the headers' size.
func allowManyHeaders(*http.Server) {}

//go:build go1.27

package hold_test

import "net/http"

// allowManyHeaders lifts the default limit of 500 headers, and leaves the one on their size.
func allowManyHeaders(server *http.Server) { server.MaxHeaderValueCount = http.DefaultMaxHeaderBytes }

package httplimit

import (
	"net/http"
	"strings"
)

// A context can be given only to a copy of a request. This file keeps that copy from showing.

// shareTrailer makes the map for a chunked request's trailers. If none were announced,
// net/http would make it later, on the original request alone.
func shareTrailer(r *http.Request) {
	if r.Trailer == nil && len(r.TransferEncoding) > 0 {
		r.Trailer = http.Header{}
	}
}

// copyBack gives r what the handler has written to its copy. Outer middleware reads the
// route from r, and net/http removes the files of r's multipart form.
//
// It writes only what has changed, since other goroutines may be reading the rest. It leaves
// the Body, by which net/http tells whether the connection can be used again.
func copyBack(r, handled *http.Request) {
	if r.Pattern != handled.Pattern {
		r.Pattern = handled.Pattern
		copyPathValues(r, handled)
	}
	update(&r.Method, handled.Method)
	update(&r.URL, handled.URL)
	update(&r.Host, handled.Host)
	update(&r.RemoteAddr, handled.RemoteAddr)
	update(&r.MultipartForm, handled.MultipartForm)
	if r.Form == nil && handled.Form != nil {
		r.Form = handled.Form
	}
	if r.PostForm == nil && handled.PostForm != nil {
		r.PostForm = handled.PostForm
	}
}

func update[T comparable](field *T, value T) {
	if *field != value {
		*field = value
	}
}

// copyPathValues goes by the pattern's wildcards, since a request does not list its values.
func copyPathValues(r, handled *http.Request) {
	for segment := range strings.SplitSeq(handled.Pattern, "/") {
		if strings.HasPrefix(segment, "{") {
			name := strings.Trim(segment, "{.}")
			r.SetPathValue(name, handled.PathValue(name))
		}
	}
}

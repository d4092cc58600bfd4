// Package spelling knows the ways to write one path, and which of them routers disagree about.
package spelling

import (
	"net/url"
	"path"
	"strings"
)

// Clean is path.Clean for a request's path, which may lack its first slash. Like
// http.ServeMux, it keeps a final slash.
func Clean(p string) string {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	if !strings.Contains(p, "//") && !strings.Contains(p, "/.") {
		return p // Nearly every path is like this.
	}
	cleaned := path.Clean(p)
	if cleaned != "/" && strings.HasSuffix(p, "/") {
		return cleaned + "/"
	}
	return cleaned
}

// TrimSlash drops the final slash of any name but the root, since no pattern has one.
func TrimSlash(name string) string {
	if name == "/" {
		return name
	}
	return strings.TrimSuffix(name, "/")
}

// Readings returns the other names that a router might give to a request that was named method.
// If routers disagree about where the path's segments are, one of the names is not clean.
func Readings(method string, u *url.URL) (readings []string) {
	plainest := TrimSlash(Clean(u.Path))
	// A method such as "/GET/v1/files" has something before the path.
	prefix, hasPath := strings.CutSuffix(method, plainest)
	if !hasPath {
		prefix = ""
	}
	if u.Path != plainest {
		readings = append(readings, prefix+u.Path)
	}
	// Some routers match a path before they decode it.
	if u.RawPath != "" && u.RawPath != u.Path {
		readings = append(readings, prefix+u.RawPath)
	}
	if hidesSegments(u) {
		readings = append(readings, prefix+u.Path+"/.")
	}
	return readings
}

// hidesSegments reports whether u has what only some servers take for a slash or for "..".
func hidesSegments(u *url.URL) bool {
	escapedSlash := u.RawPath != "" && strings.Count(u.RawPath, "/") != strings.Count(u.Path, "/")
	return escapedSlash || strings.Contains(u.Path, `\`) || strings.Contains(u.Path, "/..;")
}

// CutFirst returns the first segment of a method or a pattern, such as a verb or a service, and the rest.
func CutFirst(name string) (first, rest string) {
	first, rest, _ = strings.Cut(strings.TrimPrefix(name, "/"), "/")
	return first, rest
}

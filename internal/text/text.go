// Package text makes users' strings, which may hold any bytes at any length,
// fit to keep and to show.
package text

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// maxPlain is the longest string that is kept as it is.
	maxPlain = 128
	// MaxBound is the length of the longest result of Bound.
	MaxBound = maxPlain + 1
	// MaxKept is how much of a string Keep leaves as it is.
	MaxKept = 2048
)

// Bound returns s, or a digest if s is long. A digest is longer than any string
// that is kept as it is, so distinct strings have distinct results.
func Bound(s string) string {
	if len(s) <= maxPlain {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	return s[:MaxBound-len(sum)] + string(sum[:])
}

// Keep is Bound for a string that must be shown again, which stays whole if it is no longer than a SPIFFE ID.
func Keep(s string) string {
	if len(s) <= MaxKept {
		return s
	}
	return s[:MaxKept] + Bound(s)
}

// Label returns s if it is short, valid UTF-8. Otherwise it returns as much as
// can be read, with a hash that tells it from its neighbours.
func Label(s string) string {
	if len(s) <= maxPlain && utf8.ValidString(s) {
		return s
	}
	sum := sha256.Sum256([]byte(s))
	return strings.ToValidUTF8(s[:min(len(s), maxPlain/2)], "?") + "#" + hex.EncodeToString(sum[:8])
}

// Printable returns s if it reads as what it is, and otherwise quotes it with
// Go's escapes. No control character is left in the result.
func Printable(s string) string {
	quoted := strconv.Quote(s)
	if len(quoted) == len(s)+2 && s == strings.TrimSpace(s) {
		return s
	}
	return quoted
}

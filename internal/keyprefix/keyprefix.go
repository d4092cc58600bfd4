// Package keyprefix holds what the packages that write to Redis agree on.
package keyprefix

import (
	"fmt"
	"strings"
)

// DefaultPrefix starts every key, unless the user chooses another.
const DefaultPrefix = "tenantlimit"

// CheckPrefix refuses a brace, which would take over the hash tag.
func CheckPrefix(prefix string) error {
	if prefix == "" || len(prefix) > 64 || strings.ContainsAny(prefix, "{}") {
		return fmt.Errorf("the prefix must be 1 to 64 bytes with no brace, not %.80q", prefix)
	}
	return nil
}

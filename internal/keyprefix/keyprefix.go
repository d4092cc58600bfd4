// Package keyprefix holds what the packages that write to Redis agree on.
package keyprefix

import (
	"fmt"
	"strings"

	"github.com/tenantlimit/tenantlimit/store"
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

// A Handle is embedded in a store, so that [Of] can find its prefix.
type Handle struct{ keyPrefix string }

// NewHandle returns the handle for a store whose keys start with prefix.
func NewHandle(prefix string) Handle { return Handle{keyPrefix: prefix} }

func (h *Handle) handle() *Handle { return h }

// Of returns the prefix of a *redisstore.Store, or of a type that embeds one. For any other store it returns "".
func Of(s store.Store) string {
	holder, ok := s.(interface{ handle() *Handle })
	if !ok {
		return ""
	}
	return holder.handle().keyPrefix
}

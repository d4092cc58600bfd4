package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// keyParameter is written NAME=VALUE, once for each name. A value may be a user's
// address or an API key, so it goes into no reply, error or log.
const keyParameter = "key"

// readKeys gives c the request's keys.
func (r *request) readKeys(c *tenantlimit.Call) error {
	seen := map[string]bool{}
	for _, pair := range r.query[keyParameter] {
		name, value, _ := strings.Cut(pair, "=")
		switch {
		case name == "" || value == "":
			return badField(keyParameter, "must be a name and a value, such as user=ann")
		case seen[name]:
			return badField(keyParameter, "has the same name more than once")
		}
		seen[name] = true
		c.SetKey(name, value)
	}
	r.keys = slices.Sorted(maps.Keys(seen))
	return nil
}

// checkKeys refuses a key that none of t's budgets has, since a reset of it would
// succeed and forget nothing.
func (r *request) checkKeys(t adminapi.Tenant) error {
	known := t.KeyNames()
	for _, name := range r.keys {
		if slices.Contains(known, name) {
			continue
		}
		cause := fmt.Sprintf("no rule of this tenant has the key %.80q", name)
		if r.query.Has("method") {
			cause += " for that method"
		}
		if len(known) > 0 {
			cause += ": use " + strings.Join(known, " or ")
		}
		if t.PlanUnknown {
			cause += "; its plan is unknown here, so give that if it has one"
		}
		return badField(keyParameter, cause)
	}
	return nil
}

package admin

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// keyParameter is written NAME=VALUE, once for each name. A value may be a user's
// address or an API key, so it goes into no reply, error or log.
const keyParameter = "key"

// keys returns the values of the request's keys, by name.
func (r *request) keys() (map[string]string, error) {
	keys := map[string]string{}
	for _, pair := range r.query[keyParameter] {
		name, value, _ := strings.Cut(pair, "=")
		switch {
		case name == "" || value == "":
			return nil, badField(keyParameter, "must be a name and a value, such as user=ann")
		case keys[name] != "":
			return nil, badField(keyParameter, "has the same name more than once")
		}
		keys[name] = value
	}
	return keys, nil
}

// keyNames returns the names of the request's keys, in order. One that none of t's
// budgets has is an error, since a reset of it would succeed and forget nothing.
func (r *request) keyNames(t adminapi.Tenant) ([]string, error) {
	keys, err := r.keys()
	if err != nil {
		return nil, err
	}
	names, known := slices.Sorted(maps.Keys(keys)), t.KeyNames()
	for _, name := range names {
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
		return nil, badField(keyParameter, cause)
	}
	return names, nil
}

package redisoverrides

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/policy"
)

// Format 1 is one hash. It has a record for each tenant, under tenantField and
// the id's own bytes, and a random revision that every write changes.
const (
	tenantField   = "t:"
	revisionField = "revision"
)

type record struct {
	Limit     *int64 `json:"limit,omitempty"`
	Window    string `json:"window,omitempty"`
	Unlimited bool   `json:"unlimited,omitempty"`
	Reason    string `json:"reason"`
	By        string `json:"by"`
	UntilMs   int64  `json:"until_ms"`
}

func encode(o policy.Override) string {
	r := record{Unlimited: o.Budget.IsUnlimited(), Reason: o.Reason, By: o.By, UntilMs: o.Until.UnixMilli()}
	if limit, ok := o.Budget.Limit(); ok {
		r.Limit = &limit
	}
	if window := o.Budget.Window(); window > 0 {
		r.Window = duration.Format(window)
	}
	// Marshaling cannot fail on these types.
	value, _ := json.Marshal(r)
	return string(value)
}

func decode(tenant, value string) (policy.Override, error) {
	var r record
	if err := json.Unmarshal([]byte(value), &r); err != nil {
		return policy.Override{}, err
	}
	o := policy.Override{Tenant: tenant, Reason: r.Reason, By: r.By, Until: time.UnixMilli(r.UntilMs)}
	if r.Unlimited {
		o.Budget = policy.Unlimited()
	}
	if r.Limit != nil {
		o.Budget = o.Budget.WithLimit(*r.Limit)
	}
	if r.Window != "" {
		window, err := duration.Parse(r.Window)
		if err != nil {
			return policy.Override{}, err
		}
		o.Budget = o.Budget.WithWindow(window)
	}
	return o, o.Validate()
}

// decodeAll leaves out what it cannot read, and reports one such record.
func decodeAll(fields map[string]string) (overrides []policy.Override, unreadable error) {
	for field, value := range fields {
		tenant, ok := strings.CutPrefix(field, tenantField)
		if !ok {
			continue
		}
		if o, err := decode(tenant, value); err != nil {
			unreadable = fmt.Errorf("the override for tenant %.80q is unreadable, so set or clear it: %w", tenant, err)
		} else {
			overrides = append(overrides, o)
		}
	}
	return overrides, unreadable
}

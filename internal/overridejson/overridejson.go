// Package overridejson is an override's budget as JSON. The admin routes send and
// receive it and Redis stores it, so its form cannot change.
package overridejson

import (
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A Budget is embedded in the object that holds the rest of the override.
type Budget struct {
	Limit     *int64 `json:"limit,omitempty"`
	Window    string `json:"window,omitempty"`
	Unlimited bool   `json:"unlimited,omitempty"`
}

// Encode leaves out what b inherits.
func Encode(b policy.Budget) Budget {
	encoded := Budget{Unlimited: b.IsUnlimited()}
	if limit, ok := b.Limit(); ok {
		encoded.Limit = &limit
	}
	if b.Window() != 0 {
		encoded.Window = duration.Format(b.Window())
	}
	return encoded
}

// Decode fails only if the window is not a duration.
func (b Budget) Decode() (decoded policy.Budget, err error) {
	if b.Unlimited {
		decoded = policy.Unlimited()
	}
	if b.Limit != nil {
		decoded = decoded.WithLimit(*b.Limit)
	}
	if b.Window == "" {
		return decoded, nil
	}
	window, err := duration.Parse(b.Window)
	return decoded.WithWindow(window), err
}

package redisoverrides

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/url"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/overridejson"
	"github.com/tenantlimit/tenantlimit/policy"
)

// Format 1 is three hashes of the same form. Under a prefix and an id, each has a record
// for each override, and a stamp for its latest change. Every write changes the
// revision. The other fields are a log; see log.lua.
//
// PREFIX:v1:overrides is for main budgets, and its ids are tenants' own bytes. A rule's override
// goes in PREFIX:v1:rule-overrides:{PREFIX:v1:overrides}, under a ruleID. A cap goes in
// PREFIX:v1:cap-overrides:{PREFIX:v1:overrides}, under a ruleID whose rule is empty for the tenant's own cap.
// A node that knows nothing of caps never reads that hash, so it cannot mistake one for a budget, or erase it.
// The tag puts the hashes on one shard, so that none is away alone.
//
// A hash expires an hour after its last override ends, or within 367 days if the last
// write raced with another.
//
// A stored record may have no stamp. It is then older than any change that has one.
const (
	recordPrefix  = "t:"
	stampPrefix   = "s:"
	revisionField = "revision"
)

func ruleID(tenant string, t policy.Target) string {
	return url.Values{"tenant": {tenant}, "rule": {t.Rule}, "key": {t.Key}}.Encode()
}

// A targetFunc returns an override that has only the tenant and the Target that an id stands for.
type targetFunc func(id string) policy.Override

func mainTarget(id string) policy.Override { return policy.Override{Tenant: id} }

func ruleTarget(id string) policy.Override {
	fields, _ := url.ParseQuery(id)
	// No rule can be named "?", so an id that has lost its rule is reported, and never applied.
	return policy.Override{Tenant: fields.Get("tenant"), Rule: cmp.Or(fields.Get("rule"), "?"), Key: fields.Get("key")}
}

func capTarget(id string) policy.Override {
	fields, _ := url.ParseQuery(id)
	// Any concurrency makes the Target a cap. The record has the real one.
	o := policy.Override{Tenant: fields.Get("tenant"), Rule: fields.Get("rule"), Concurrency: 1}
	if !fields.Has("tenant") {
		// A damaged id must not cap the anonymous calls.
		o.Rule = "?"
	}
	return o
}

type record struct {
	overridejson.Budget
	Concurrency int64  `json:"concurrency,omitempty"`
	Reason      string `json:"reason"`
	By          string `json:"by"`
	UntilMs     int64  `json:"until_ms"`
}

func encode(o policy.Override) string {
	r := record{Budget: overridejson.Encode(o.Budget), Concurrency: o.Concurrency, Reason: o.Reason, By: o.By, UntilMs: o.Until.UnixMilli()}
	// Marshaling cannot fail on these types.
	value, _ := json.Marshal(r)
	return string(value)
}

// decode returns o with the fields of a record.
func decode(o policy.Override, value string) (policy.Override, error) {
	var r record
	if err := json.Unmarshal([]byte(value), &r); err != nil {
		return policy.Override{}, err
	}
	budget, err := r.Decode()
	if err != nil {
		return policy.Override{}, err
	}
	if o.Target().Cap != (r.Concurrency != 0) {
		return policy.Override{}, errors.New("only a cap has a concurrency, and it must have one")
	}
	o.Concurrency = r.Concurrency
	o.Budget, o.Reason, o.By, o.Until = budget, r.Reason, r.By, time.UnixMilli(r.UntilMs)
	return o, o.Validate()
}

// A stamp orders the changes to one override. With no record beside it, it is a tombstone.
type stamp struct {
	// Version is greater for a later change, and 0 if there is no stamp.
	Version int64 `json:"version"`
	// AtMs is when the stamp was made, by Redis's clock.
	AtMs int64 `json:"at_ms"`
	// UntilMs is the latest end of this override and of those that it replaced.
	// After that none can come back into force, so the stamp can go.
	UntilMs int64 `json:"until_ms"`
}

func (s stamp) encode() string {
	if s.Version == 0 {
		return ""
	}
	// Marshaling cannot fail on these types.
	value, _ := json.Marshal(s)
	return string(value)
}

// decodeStamp takes an unreadable stamp for none.
func decodeStamp(value string) stamp {
	var s stamp
	if err := json.Unmarshal([]byte(value), &s); err != nil || s.Version <= 0 {
		return stamp{}
	}
	return s
}

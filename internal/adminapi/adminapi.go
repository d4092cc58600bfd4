// Package adminapi is the JSON that the admin routes and the command exchange.
// Its field names are public: package admin's documentation lists them.
package adminapi

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tenantlimit/tenantlimit/internal/overridejson"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// A Scope says whom a figure or a change covers.
type Scope string

// The scopes.
const (
	Node  Scope = "node"
	Fleet Scope = "fleet"
)

// ScopeOf is Fleet if what it is about is shared.
func ScopeOf(shared bool) Scope {
	if shared {
		return Fleet
	}
	return Node
}

// Label is for a heading.
func (s Scope) Label() string {
	if s == Fleet {
		return "whole fleet"
	}
	return "this node"
}

// Who is a tenant.
type Who struct {
	Tenant string `json:"tenant"`
	// Raw is set only if JSON cannot hold the id.
	Raw       []byte `json:"tenant_base64,omitempty"`
	Anonymous bool   `json:"anonymous,omitempty"`
}

// WhoIs takes "" for anonymous.
func WhoIs(id string) Who { return Who{Tenant: id, Raw: raw(id), Anonymous: id == ""} }

// raw returns s only if JSON cannot hold it as a string.
func raw(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}

// HideKey turns NAME=VALUE into NAME:DIGEST, which tells a tenant's keys apart without giving them away.
func HideKey(tenant, key string) string {
	if key == "" {
		return ""
	}
	name, _, _ := strings.Cut(key, "=")
	digest := sha256.Sum256(fmt.Appendf(nil, "%q%s", tenant, key))
	return fmt.Sprintf("%s:%x", name, digest[:8])
}

// ID is the id's own bytes.
func (w Who) ID() string {
	if w.Raw != nil {
		return string(w.Raw)
	}
	return w.Tenant
}

// AnonymousName stands for the calls with no tenant.
const AnonymousName = "(anonymous)"

// Name is for people, and has no control character. No tenant's looks like anonymous's.
func (w Who) Name() string {
	switch id := w.ID(); id {
	case "":
		return AnonymousName
	case AnonymousName:
		return `"` + id + `"`
	default:
		return text.Printable(id)
	}
}

// Recent counts this node's decisions in about the last minute.
type Recent struct {
	Calls        int64 `json:"calls"`
	Refused      int64 `json:"refused"`
	ShadowDenied int64 `json:"shadow_denied"`
	FailedOpen   int64 `json:"failed_open"`
	// These are the parts of Refused and ShadowDenied that found the server full.
	RefusedForCapacity      int64 `json:"refused_for_capacity,omitempty"`
	ShadowDeniedForCapacity int64 `json:"shadow_denied_for_capacity,omitempty"`
}

// OverBudget counts the refusals that were not for capacity.
func (r Recent) OverBudget() int64 { return r.Refused - r.RefusedForCapacity }

// Quotas counts this node's decisions of Limiter.Take in about the last minute.
type Quotas struct {
	Recent Recent `json:"recent"`
	// Refusing has the quotas that refused, with the most refusals first.
	Refusing []Quota `json:"refusing,omitempty"`
	// OtherRefused counts the refusals by quotas that did not fit in Refusing.
	OtherRefused int64 `json:"other_refused,omitempty"`
}

// A Quota is one that has refused.
type Quota struct {
	Name    string `json:"name"`
	Refused int64  `json:"refused"`
}

// Label is for people, and has no control character.
func (q Quota) Label() string {
	if q.Name == "" {
		return "(no name)"
	}
	return text.Printable(q.Name)
}

// Top is the reply of the route top.
type Top struct {
	Node    string   `json:"node"`
	By      string   `json:"by"`
	Active  int      `json:"active_tenants"`
	Tenants []Tenant `json:"tenants"`
	// Capacity is nil if the policy sets none.
	Capacity *Capacity `json:"capacity,omitempty"`
	// Suspect is set only in the order of time, and is then the first of Tenants.
	Suspect *Suspect `json:"suspect,omitempty"`
}

// Tenant is the reply of the route tenant.
type Tenant struct {
	Who
	Plan string `json:"plan,omitempty"`
	// PlanUnknown says that the tenant's calls may name a plan that this node has
	// not heard of. Budgets are then those of a call that names none.
	PlanUnknown bool `json:"plan_unknown,omitempty"`
	Exempt      bool `json:"exempt,omitempty"`
	// Zone and Anchor say where periods begin. Each is empty if the policy gives none.
	Zone   string `json:"zone,omitempty"`
	Anchor string `json:"anchor,omitempty"`
	// Cost is set only when a method is named.
	Cost       int64     `json:"cost,omitempty"`
	Budgets    []Budget  `json:"budgets"`
	UsageScope Scope     `json:"usage_scope,omitempty"`
	StoreError string    `json:"store_error,omitempty"`
	Override   *Override `json:"override,omitempty"`
	Recent     *Recent   `json:"recent,omitempty"`
	Handlers   Handlers  `json:"handlers,omitzero"`
	// Peaks is set only by the route tenant, and only if this node has seen a call.
	Peaks *Peaks `json:"peaks,omitempty"`
	// RuleOverrides has the tenant's overrides other than Override, which is its main budget's, or else its cap's.
	RuleOverrides []Override `json:"rule_overrides,omitempty"`
	// Places is nil if the policy sets no capacity.
	Places *Places `json:"places,omitempty"`
	// Keys has the names of the keys that the request gave, and never their values.
	Keys []string `json:"keys,omitempty"`
}

// Override is one that is in force.
type Override struct {
	Who
	Rule string `json:"rule,omitempty"`
	// Key has been through HideKey.
	Key string `json:"key,omitempty"`
	overridejson.Budget
	// Concurrency is set in place of a budget, for a cap on calls in flight.
	Concurrency int64 `json:"concurrency,omitempty"`
	// ThisNode says that the fleet does not share the override, and that it takes precedence here over the fleet's.
	ThisNode bool      `json:"this_node,omitempty"`
	Reason   string    `json:"reason"`
	By       string    `json:"by"`
	Until    time.Time `json:"until"`
}

// Overrides is the reply of the route overrides.
type Overrides struct {
	Scope     Scope      `json:"scope"`
	Overrides []Override `json:"overrides"`
}

// Counts returns how many of the overrides cover the list's Scope, and how many were set for this node only.
func (all Overrides) Counts() (inScope, thisNode int) {
	for _, o := range all.Overrides {
		if o.ThisNode {
			thisNode++
		}
	}
	return len(all.Overrides) - thisNode, thisNode
}

// SetOverride is the body of a request to set one.
type SetOverride struct {
	overridejson.Budget
	Concurrency *int64 `json:"concurrency,omitempty"`
	Reason      string `json:"reason"`
	For         string `json:"for,omitempty"`
	Until       string `json:"until,omitempty"`
}

// Grant is the body of a request to make one.
type Grant struct {
	Units  int64  `json:"units"`
	Reason string `json:"reason"`
}

// Change is the reply of each route that writes.
type Change struct {
	Who
	Changed  bool      `json:"changed"`
	Scope    Scope     `json:"scope"`
	Warning  string    `json:"warning,omitempty"`
	Override *Override `json:"override,omitempty"`
	// Cap is set only if the request gave both a budget, which is in Override, and a concurrency.
	Cap *Override `json:"cap,omitempty"`
	// Replaced has the overrides that a set ended, and Cleared those that a clear did.
	Replaced []Override `json:"replaced,omitempty"`
	Cleared  []Override `json:"cleared,omitempty"`
	// Rule and Keys name what a reset or a grant was confined to.
	Rule string   `json:"rule,omitempty"`
	Keys []string `json:"keys,omitempty"`
	// Granted is the units of a grant, and Budget is the state that it left.
	Granted int64   `json:"granted,omitempty"`
	Budget  *Budget `json:"budget,omitempty"`
}

// Health is the reply of the route health.
type Health struct {
	Node    string `json:"node"`
	Healthy bool   `json:"healthy"`
	Recent  Recent `json:"recent"`
	Quotas  Quotas `json:"quotas"`
	Policy  struct {
		Check
		Reloads     int64     `json:"reloads"`
		Failures    int64     `json:"failures"`
		LastSuccess time.Time `json:"last_success"`
		// Fallbacks counts the tenants set from code that do not fit the policy.
		Fallbacks int `json:"fallbacks,omitempty"`
	} `json:"policy"`
	Store struct {
		Check
		Scope Scope `json:"scope"`
		Keys  int   `json:"keys"`
	} `json:"store"`
	Overrides struct {
		Check
		Scope Scope `json:"scope"`
		// Count leaves out the overrides that were set for this node only, which ThisNode counts.
		Count    int `json:"count"`
		ThisNode int `json:"this_node,omitempty"`
	} `json:"overrides"`
	// Capacity is nil if the policy sets none.
	Capacity *Capacity `json:"capacity,omitempty"`
	// Suspect is nil unless a tenant may be slowing the server. It has no bearing on Healthy.
	Suspect *Suspect `json:"suspect,omitempty"`
}

// A Check is the health of one part.
type Check struct {
	Healthy bool   `json:"healthy"`
	Error   string `json:"error,omitempty"`
}

// Failure is the body of each reply that is not a success.
type Failure struct {
	Message string `json:"error"`
	Field   string `json:"field,omitempty"`
	Status  int    `json:"-"`
}

// A Reply is the body of any response.
type Reply interface {
	Top | Tenant | Shadow | Totals | NodePeaks | Overrides | Change | Health | Failure
}

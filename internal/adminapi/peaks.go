package adminapi

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/duration"
)

// NodePeaks is the reply of the route peaks.
type NodePeaks struct {
	Node      string    `json:"node"`
	Since     time.Time `json:"since"`
	WatchedMS int64     `json:"watched_ms"`
	// Complete is false if some tenant's peaks were evicted, or never kept.
	Complete bool `json:"complete"`
	// Scope is that of the budgets' usage. Calls in flight are the node's, but for a fleet's cap.
	Scope Scope `json:"scope"`
	// Tenants has each tenant that was seen or that has an entry, in order of id.
	Tenants []TenantPeaks `json:"tenants"`
	Policy  Policy        `json:"policy"`
}

// TenantPeaks is the most that one tenant has used.
type TenantPeaks struct {
	Who
	// Plan is the one that governs the tenant, be it from its entry or from its latest call.
	Plan     string `json:"plan,omitempty"`
	InFlight int64  `json:"in_flight,omitempty"`
	Peaks    []Peak `json:"peaks,omitempty"`
	// Entry is what governs the tenant, if it has an entry.
	Entry *Entry `json:"entry,omitempty"`
}

// A Peak is the most that was used of one budget, burst or cap.
type Peak struct {
	Rule   string `json:"rule"`
	Unit   string `json:"unit,omitempty"`
	Window Window `json:"window,omitempty"`
	Period string `json:"period,omitempty"`
	// Split says that the peak is that of the busiest method, address or key.
	Split  bool  `json:"split,omitempty"`
	Used   int64 `json:"used"`
	Limit  int64 `json:"limit"`
	Shadow bool  `json:"shadow,omitempty"`
	// CutOff says that the limit was reached, so the true peak is higher.
	CutOff bool `json:"cut_off,omitempty"`
}

// A Window is sent as a policy file writes it, such as "1m".
type Window time.Duration

// MarshalText implements [encoding.TextMarshaler].
func (w Window) MarshalText() ([]byte, error) { return []byte(duration.Format(time.Duration(w))), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (w *Window) UnmarshalText(text []byte) error {
	d, err := duration.Parse(string(text))
	*w = Window(d)
	return err
}

// An Entry is a tenant's own layer.
type Entry struct {
	Layer
	// NamesPlan says that the plan is the entry's, and not one that calls name.
	NamesPlan bool `json:"names_plan,omitempty"`
	FromCode  bool `json:"from_code,omitempty"`
}

// A Policy is the one in force, less its tenants' entries and overrides.
type Policy struct {
	Default   Layer            `json:"default"`
	Anonymous Layer            `json:"anonymous"`
	Plans     map[string]Layer `json:"plans,omitempty"`
	Costs     map[string]int64 `json:"costs,omitempty"`
	Exempt    []string         `json:"exempt,omitempty"`
	// Pools starts with the default pool, which has no name, if there is one.
	Pools       []PoolSettings `json:"pools,omitempty"`
	Hold        time.Duration  `json:"hold_ns,omitempty"`
	SharedHolds int            `json:"shared_holds,omitempty"`
}

// A Layer has all that it inherits filled in.
type Layer struct {
	// Rules starts with the main budget, whose Concurrency is the layer's. The budget for messages is among them, if there is one.
	Rules          []Rule `json:"rules"`
	Weight         int64  `json:"weight"`
	Zone           string `json:"zone,omitempty"`
	Anchor         string `json:"anchor,omitempty"`
	Shadow         bool   `json:"shadow,omitempty"`
	RefuseMessages bool   `json:"refuse_messages,omitempty"`
}

// A Rule has the keys of one in a policy file.
type Rule struct {
	Name    string   `json:"name"`
	Methods []string `json:"methods,omitempty"`
	Per     string   `json:"per,omitempty"`
	Key     string   `json:"key,omitempty"`
	Unit    string   `json:"unit,omitempty"`
	Reserve int64    `json:"reserve,omitempty"`
	Rate
	Concurrency int64 `json:"concurrency,omitempty"`
	Fleet       bool  `json:"fleet,omitempty"`
	Standalone  bool  `json:"standalone,omitempty"`
	Shadow      bool  `json:"shadow,omitempty"`
	// Unblocked says that the rule is standalone, and stays open though its layer's limit is 0.
	Unblocked bool `json:"unblocked,omitempty"`
}

// A Rate has the budget keys of a policy file. With a Period, Window is that period's usual length.
type Rate struct {
	Unlimited bool          `json:"unlimited,omitempty"`
	Limit     int64         `json:"limit"`
	Window    time.Duration `json:"window_ns,omitempty"`
	Period    string        `json:"period,omitempty"`
	Burst     int64         `json:"burst,omitempty"`
	Algorithm string        `json:"algorithm,omitempty"`
}

// PoolSettings has the keys of a pool in a policy file.
type PoolSettings struct {
	Name        string        `json:"name,omitempty"`
	Methods     []string      `json:"methods,omitempty"`
	Concurrency int           `json:"concurrency,omitempty"`
	Auto        bool          `json:"auto,omitempty"`
	Max         int64         `json:"max,omitempty"`
	Wait        time.Duration `json:"wait_ns"`
	Streams     []string      `json:"streams,omitempty"`
	Except      []string      `json:"except,omitempty"`
	Shadow      bool          `json:"shadow,omitempty"`
}

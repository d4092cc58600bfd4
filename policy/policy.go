// Package policy says which tenant may do how much. A [Config] is the policy as
// data, and a [Set] holds the one in force. Package policyfile reads a Config
// from YAML and keeps a Set up to date with the file.
//
// A field left at its zero value is inherited: by a tenant from its plan, and by
// a plan and by anonymous calls from the default. That is why switches are
// pointers: set one with new(true) or new(false).
package policy

// A Config is a whole policy. Methods are named by pattern, as
// "/package.Service/Method" or "/package.Service/*".
type Config struct {
	_ struct{}

	// Default governs every tenant that is not listed. Its budget must be complete, since it has nothing to
	// inherit from.
	Default Policy
	// Anonymous governs calls with no tenant, which all share one budget. It
	// inherits from Default, but cannot become unlimited that way.
	Anonymous Policy
	// Plans inherit from Default.
	Plans map[string]Policy
	// Tenants inherit from the plan that they name, else from the plan that the
	// call names, else from Default. An entry with no plan is checked against Default
	// alone, and may change a rule that only some plans have. So one of its budgets may be invalid on top of the
	// call's plan, as when its burst is above the plan's limit. If the plan has a limit for that budget and the
	// entry sets none, the plan's budget applies. Otherwise the entry's budget applies as if the call had named
	// no plan.
	Tenants map[string]Policy
	// Costs gives methods a cost other than 1. An exact name beats a wildcard.
	Costs map[string]int64
	// Exempt lists methods that are neither limited nor counted. gRPC health
	// always is.
	Exempt []string
	// Capacity shares each node among the tenants when it is overloaded.
	Capacity Capacity
	// Refusals can slow down callers that retry at once.
	Refusals Refusals
}

// A Policy is what a tenant may do.
type Policy struct {
	_ struct{}

	// Plan names one of [Config.Plans]. Only a tenant can have one.
	Plan string
	// Budget is the main budget, which all of a tenant's calls share.
	Budget Budget
	// Rules are further budgets. They merge with inherited rules of the same
	// name, field by field.
	Rules []Rule
	// Concurrency caps the calls and streams in flight on each node, at up to
	// 10^9. [NoCap] lifts an inherited cap.
	Concurrency int64
	// Messages limits what is received on client and bidirectional streams.
	Messages Messages
	// Shadow has every budget counted and reported, but not enforced. That includes a limit of 0, so to
	// block a tenant that may inherit Shadow, also set it to false. An [Override] is enforced in any case.
	Shadow *bool
	// Weight sets the tenant's share of [Config.Capacity], relative to other tenants' weights. It runs from 1 to
	// 1,000. The default is 1.
	Weight int64

	// Zone is the time zone in which periods begin, such as "America/New_York". The default is UTC.
	// A process reads each zone's rules once, so an update of the zone database needs a restart.
	Zone string
	// Anchor is a date, such as "2025-01-31", that says where periods begin. Weeks begin on its weekday, months
	// on its day of the month, and years on its anniversary. The default is a Monday, the first of January.
	Anchor string
}

// NoCap is the [Policy.Concurrency] that allows any number of calls in flight.
const NoCap = -1

// A Rule is a budget for some or all of a tenant's calls. A call must fit every
// budget that it matches, and is charged to all of them or to none.
type Rule struct {
	_ struct{}

	// Name appears in refusals and metrics, and identifies the rule's usage. It
	// is up to 63 letters, digits, dots, dashes and underscores.
	Name string
	// Methods share the budget. A rule with none matches every call.
	Methods []string
	Budget  Budget
	Per     Split
	// Key names the key, as given to Call.SetKey, for a rule that is split [ByKey].
	Key string

	// Unit makes the budget one of tokens, bytes or whatever it names, which
	// handlers report with tenantlimit.Charge. Such a rule ignores costs. Units and
	// keys are named as rules are.
	Unit string
	// Reserve is how many units a call needs room for, and takes, when it is
	// admitted. The default is 1.
	Reserve int64

	// Concurrency caps the matching calls in flight, as [Policy.Concurrency] does all of
	// them. A rule that has it needs no Budget.
	Concurrency int64
	// Fleet applies the rule's Concurrency to the total across all the nodes that share a Redis store.
	Fleet *bool

	// Standalone makes matching calls skip the main budget, and if the rule has a
	// Concurrency, the tenant's cap too.
	Standalone *bool
	// Shadow has the rule counted and reported, but not enforced.
	Shadow *bool
	// Disabled turns off the rule, which is usually an inherited one.
	Disabled *bool
}

// A Split says who shares a rule's budget.
type Split string

const (
	// ByTenant gives the tenant one budget. It is the default.
	ByTenant Split = "tenant"
	// ByMethod gives the tenant a budget for each method.
	ByMethod Split = "method"
	// ByAddress gives the tenant a budget for each IPv4 address and IPv6 /64.
	ByAddress Split = "address"
	// ByKey gives the tenant a budget for each value of [Rule.Key], such as each
	// user. Calls that lack the key share one.
	ByKey Split = "key"
)

// Messages is a budget for the messages received on all of a tenant's streams.
type Messages struct {
	_ struct{}

	Budget Budget
	// Refuse ends a stream that goes over. By default the stream is slowed instead.
	Refuse *bool
}

// Validate reports the mistakes in c, up to 1,000. See [FieldError].
func (c Config) Validate() error {
	_, _, err := compile(c, true)
	return err
}

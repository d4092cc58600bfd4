package policy

import (
	"cmp"
	"log/slog"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

const maxOverrides, maxNote = 10_000, 1000

// An Override changes one of a tenant's budgets or caps for a while. It sits above the
// [Config], survives [Set.Replace] and leaves usage alone. It is enforced even if
// the tenant is in shadow.
type Override struct {
	_ struct{}

	// Tenant is "" for the anonymous budget.
	Tenant string

	// Rule names the rule to change. With none, it is the main budget.
	Rule string
	// Key confines the change to one key of a rule that is split [ByKey], as in "user=ann".
	// It holds up to 1,000 bytes, and its value is never logged.
	Key string

	// Budget sets the limit, the window or both. That drops the budget's burst. Other budgets and a rule's cap
	// stay in force. You cannot set a window on a budget that has a period. If the budget gains a period later,
	// from a reload or a call's plan, the window and the period both apply. With no Rule, a limit of 0 blocks
	// every call that is not exempt, and [Unlimited] lifts every budget and the policy's caps. A budget that has
	// a period or a unit is still counted while it is lifted. A rule that is itself in shadow stays there, unless
	// the override blocks it.
	//
	// A window that is shorter than the policy's starts with no usage. The policy's window keeps its usage and
	// goes on counting, and applies again when the override ends.
	Budget Budget

	// Concurrency, in place of a Budget, caps the calls in flight on each node. A cap and a
	// budget are separate overrides, so neither replaces the other, and [Unlimited] leaves this cap in force.
	// With no Rule it covers every call that is not exempt. But if the tenant has a cap in the policy and this
	// one is no lower, standalone rules with caps of their own still skip it. With a Rule it covers that rule's
	// calls, and holds across the fleet if the rule's own cap does. It takes no Key.
	//
	// It ends no call. Calls already in flight count towards it only if they began under a cap.
	Concurrency int64

	// ThisNode keeps the override out of what a fleet shares. It takes precedence over a shared
	// override of the same budget or cap, which applies again when this one ends.
	ThisNode bool

	// Reason is required, and holds up to 1,000 bytes.
	Reason string
	// By says who made the override, in up to 1,000 bytes.
	By string
	// Until is when the override ends, which must be within 366 days.
	Until time.Time
}

// A Target says which of a tenant's overrides is meant. The zero Target is the main budget.
type Target struct {
	// Rule and Key are those of the [Override].
	Rule, Key string
	// Cap means the override that sets a Concurrency, and not the one that sets a Budget.
	Cap bool
	// ThisNode means the override that has ThisNode set, and not the shared one.
	ThisNode bool
}

// Target returns what o changes. An override replaces one with the same tenant and Target.
func (o Override) Target() Target {
	return Target{Rule: o.Rule, Key: o.Key, Cap: o.isCap(), ThisNode: o.ThisNode}
}

func (o Override) isCap() bool { return o.Concurrency != 0 }

// Equal reports whether o and other say the same.
func (o Override) Equal(other Override) bool {
	o.Until, other.Until = o.Until.UTC(), other.Until.UTC()
	return o == other
}

// Validate checks o's fields, but not whether o has ended. See [FieldError], and [Set.CheckOverride] for the
// rest.
func (o Override) Validate() error { return o.check().err() }

func (o Override) check() (ps problems) {
	switch b := o.Budget; {
	case o.isCap():
		o.checkCap(&ps)
	case b.checkFields(&ps, top) != b:
	case b.has(hasBurst|hasPeriod) || b.algorithm != "":
		ps.add(top.to("limit"), "an override sets only a limit and a window, not a burst, a period or an algorithm")
	case b == Budget{}:
		ps.add(top.to("limit"), "is missing: give a limit, a window, unlimited or a concurrency")
	}
	for name, note := range map[string]string{"reason": o.Reason, "by": o.By} {
		if len(note) > maxNote || !utf8.ValidString(note) {
			ps.add(top.to(name), "must be text of up to %d bytes", maxNote)
		}
	}
	checkName(&ps, top, "rule", o.Rule)
	if name, value, _ := strings.Cut(o.Key, "="); o.Key != "" && (name == "" || value == "" || len(o.Key) > maxNote) {
		ps.add(top.to("key"), "must be a name and a value, such as user=ann, in up to %d bytes", maxNote)
	} else if o.Key != "" && o.Rule == "" {
		ps.add(top.to("rule"), "is missing: a key belongs to a rule")
	}
	if o.Reason == "" {
		ps.add(top.to("reason"), "is missing: say why, for whoever finds this override")
	}
	return ps
}

func (o Override) checkCap(ps *problems) {
	switch {
	case o.Concurrency < 1 || o.Concurrency > maxConcurrency:
		ps.add(top.to("concurrency"), "%d is out of range: a cap runs from 1 to 10^9", o.Concurrency)
	case o.Budget != Budget{}:
		ps.add(top.to("concurrency"), "cannot come with a budget: set each in an override of its own")
	case o.Key != "":
		ps.add(top.to("key"), "cannot come with a concurrency: a cap is for a tenant or a whole rule")
	}
}

// describe says what o sets, for the log.
func (o Override) describe() slog.Attr {
	if o.isCap() {
		return slog.Int64("concurrency", o.Concurrency)
	}
	return slog.String("budget", o.Budget.String())
}

// checkAgainst adds what depends on the time and on the policy beneath.
func (o Override) checkAgainst(table *compiled.Table, now time.Time) error {
	ps := o.check()
	if left := o.Until.Sub(now); left <= 0 || left > store.MaxWindow {
		ps.add(top.to("until"), "must be in the future, and within 366 days")
	}
	switch base := o.beneath(table); {
	case len(ps) > 0:
	case base == nil:
		ps.add(top.to("rule"), "%q is not one of the tenant's rules%s", o.Rule, offer(table.RuleNamesOf(o.Tenant)...))
	case o.Key != "" && o.keyName() != base.Key:
		ps.add(top.to("key"), "rule %s has no key named %.80q%s", o.Rule, o.keyName(), offer(base.Key))
	case o.isCap(), o.Budget.IsUnlimited(), o.Budget.blocks():
	case o.Budget.has(hasWindow) && base.Counter.Period != 0:
		ps.add(top.to("window"), "cannot be set, because the budget counts by the %s: give only a limit", compiled.Periods[base.Counter.Period])
	case !o.Budget.has(hasLimit) && base.Counter.Limit == 0:
		ps.add(top.to("limit"), "is missing, and the tenant has none to keep")
	case !o.Budget.has(hasWindow) && base.Counter.Window == 0:
		ps.add(top.to("window"), "is missing, and the tenant has none to keep")
	}
	return ps.err()
}

// offer ends the message about an unknown name with those that are known, if any are.
func offer(names ...string) string {
	if len(names) == 0 || names[0] == "" {
		return ""
	}
	return ": it has " + text.Choices(names)
}

func (o Override) keyName() string {
	name, _, _ := strings.Cut(o.Key, "=")
	return name
}

// beneath returns the rule that o would change, or nil.
func (o Override) beneath(table *compiled.Table) *compiled.Rule {
	if o.Rule == compiled.Main || o.Rule == compiled.Messages {
		return nil
	}
	return table.FindRule(o.Tenant, cmp.Or(o.Rule, compiled.Main))
}

package policy

import (
	"cmp"
	"time"
	"unicode/utf8"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

const maxOverrides, maxNote = 10_000, 1000

// An Override changes one tenant's main budget for a while. It sits above the
// [Config], survives [Set.Replace] and leaves usage alone. It is enforced even if
// the tenant is in shadow.
type Override struct {
	_ struct{}

	// Tenant is "" for the anonymous budget.
	Tenant string

	// Budget sets the limit, the window or both, which drops the burst and
	// leaves other budgets in force. A limit of 0 blocks every call that is not
	// exempt, and [Unlimited] lifts every budget.
	Budget Budget

	// Reason is required, and holds up to 1,000 bytes.
	Reason string
	// By says who made the override, in up to 1,000 bytes.
	By string
	// Until is when the override ends, which must be within 366 days.
	Until time.Time
}

// Equal reports whether o and other say the same.
func (o Override) Equal(other Override) bool {
	o.Until, other.Until = o.Until.UTC(), other.Until.UTC()
	return o == other
}

// Validate checks what o says, apart from whether it has ended. See
// [FieldError], and [Set.CheckOverride] for the rest.
func (o Override) Validate() error { return o.check().err() }

func (o Override) check() (ps problems) {
	switch b := o.Budget; {
	case b.checkFields(&ps, top) != b:
	case b.has(hasBurst) || b.algorithm != "":
		ps.add(top.to("limit"), "an override sets only a limit and a window, not a burst or an algorithm")
	case b == Budget{}:
		ps.add(top.to("limit"), "is missing: give a limit, a window or unlimited")
	}
	for name, note := range map[string]string{"reason": o.Reason, "by": o.By} {
		if len(note) > maxNote || !utf8.ValidString(note) {
			ps.add(top.to(name), "must be text of up to %d bytes", maxNote)
		}
	}
	if o.Reason == "" {
		ps.add(top.to("reason"), "is missing: say why, for whoever finds this override")
	}
	return ps
}

// checkAgainst adds what depends on the time and on the policy beneath.
func (o Override) checkAgainst(base *compiled.Profile, now time.Time) error {
	ps := o.check()
	if left := o.Until.Sub(now); left <= 0 || left > store.MaxWindow {
		ps.add(top.to("until"), "must be in the future, and within 366 days")
	}
	switch main := base.Main.Counter; {
	case len(ps) > 0, o.Budget.IsUnlimited(), o.Budget.blocks():
	case !o.Budget.has(hasLimit) && main.Limit == 0:
		ps.add(top.to("limit"), "is missing, and the tenant has none to keep")
	case !o.Budget.has(hasWindow) && main.Window == 0:
		ps.add(top.to("window"), "is missing, and the tenant has none to keep")
	}
	return ps.err()
}

// apply returns base with o on top. base may have changed since o was checked,
// so that there is nothing to inherit: a limit is then for a minute, and a
// window alone does nothing. A limit too high to count exactly slides instead.
func (o Override) apply(base *compiled.Profile) *compiled.Profile {
	main := base.Main.Counter
	if !o.Budget.has(hasLimit|isUnlimited) && main.Limit == 0 {
		return base
	}
	inherited := Per(main.Limit, cmp.Or(main.Window, time.Minute))
	if main.Algorithm != store.Exact || o.Budget.limit <= store.MaxExactLimit {
		inherited.algorithm = Algorithm(compiled.Algorithms[main.Algorithm])
	}
	parent := &layer{Settings: base.Settings, main: budget{Budget: inherited}}
	l := resolver{problems: new(problems), source: compiled.FromOverride}.resolve(&Policy{Budget: o.Budget}, parent, nil)
	return l.build()
}

package compiled

import (
	"slices"
	"sync"

	"github.com/tenantlimit/tenantlimit/internal/index"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/window"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Route is all that the policy says of a call, given its profile and its class of method.
// It never changes. Only the call's keys and costs remain to be filled in.
type Route struct {
	Profile *Profile
	Method  *Method

	// A call must pass Budgets and Caps to be admitted, and each message on its stream must pass Messages.
	Budgets, Caps, Messages []Step

	// KeyRules are the rules of Budgets and Caps that are split by a key.
	KeyRules []*Rule

	// These say which stages have anything to do.
	HasKeys, HasUnits, HasLeases, IsRecorded bool
}

// A StepKind says what a [Step] does with a call.
type StepKind uint8

// The kinds of step.
const (
	// Window charges a rolling window in the store.
	Window StepKind = iota
	// Quota charges a calendar period in the store.
	Quota
	// Cap counts the call while it is in flight on this node.
	Cap
	// FleetCap is a Cap that also takes a lease in the store.
	FleetCap
	// Block refuses every call.
	Block
	// NoLimit refuses none. It is there for the record, or because some of its keys have overrides.
	NoLimit
)

// A Step is one limit on a route. A rule gives one, and one more for its burst or its cap.
type Step struct {
	// Counter is what the store is given. A blocked period has a limit of 1 there, so that it goes on counting.
	Counter memory.Spec
	Kind    StepKind
	Limit   int64
	Rule    *Rule

	// InStore says that the store counts the step. Announced says that an admitted
	// call may be told its numbers, which it is not for one in shadow, a cap or a reserve.
	InStore, Announced bool
	// HasUnit and IsSplit repeat what the Rule says, so that a call need not load it.
	HasUnit, IsSplit bool
	// HasPeak is set for a budget whose usage is reported.
	HasPeak bool
	// IsBurst is set for the shorter window that comes before a rule's own step.
	IsBurst bool
	// IsBeneath is set for the step of a [Budget.Beneath]. It only counts, and users are not told of it.
	IsBeneath bool
	// NameHash stands for the step's name in peaks. It is the counter's hash, unless an override counts apart.
	NameHash uint64
	// Method, if set, is the one that a step split by method counts, in place of the call's own.
	Method string
	// Recorded is the period by which the step's usage is recorded, or zero.
	Recorded store.Period
}

// IsCap reports whether s limits calls in flight.
func (s *Step) IsCap() bool { return s.Kind == Cap || s.Kind == FleetCap }

// IsOwn reports whether s is its rule's own limit, and no step that comes with it.
func (s *Step) IsOwn() bool { return !s.IsBurst && !s.IsBeneath }

// AppendSteps appends the steps of one of p's rules, or of its cap.
func (p *Profile) AppendSteps(steps []Step, r *Rule) []Step {
	if r.Burst != nil {
		burst := p.step(r, *r.Burst)
		burst.IsBurst = true
		steps = append(steps, burst)
	}
	own := p.step(r, r.Counter)
	own.Recorded = r.Recorded
	if r.Beneath != nil {
		own.Counter.StoredAs = r.Name + ":override"
		own.Counter.Seal()

		beneath := p.step(r, *r.Beneath)
		beneath.IsBeneath = true
		beneath.Counter.Shadow = true
		beneath.Announced = false
		beneath.HasPeak = false
		steps = append(steps, beneath)
	}
	return append(steps, own)
}

func (p *Profile) step(r *Rule, c store.Counter) Step {
	s := Step{Rule: r, Limit: c.Limit, HasUnit: r.Unit != "", IsSplit: r.Split != Whole}
	switch {
	case !r.Limited():
		s.Kind = NoLimit
		// The store is never asked, but the counter names the keys that are recorded, and says how long each counts.
		c = WithSpan(store.Counter{Name: r.Name, Untrusted: r.Split != Whole && r.Recorded != 0}, 0, "", Periods[r.Recorded])
	case r.Cap && r.Fleet:
		s.Kind = FleetCap
	case r.Cap:
		s.Kind = Cap
		c.Kind = store.InFlight
	case c.Limit == 0:
		s.Kind = Block
	case c.Kind == store.Periodic:
		s.Kind = Quota
	}
	s.Counter = memory.Spec{
		Name: c.Name, Kind: memory.Kind(c.Kind), Limit: max(c.Limit, 1), Window: int64(c.Window),
		Algorithm: window.Algorithm(c.Algorithm), Period: c.Period, Shadow: p.Shadows(r), Untrusted: c.Untrusted,
	}
	if c.Kind == store.Periodic || r.Recorded != 0 {
		s.Counter.Calendar = p.Calendar
	}
	s.Counter.Seal()
	s.NameHash = s.Counter.Hash
	s.InStore = s.Kind == Window || s.Kind == Quota || s.Kind == FleetCap
	s.Announced = s.InStore && !s.IsCap() && !s.Counter.Shadow && !s.HasUnit
	s.HasPeak = s.Kind == Window || s.Kind == Quota
	return s
}

// StepsOf returns the steps of some of p's rules, and those of their caps. With anyMethod,
// or if no standalone rule's cap stands in for it, the tenant's own cap is among them.
func (p *Profile) StepsOf(rules []*Rule, anyMethod bool) (budgets, caps []Step) {
	for _, r := range rules {
		budgets = p.AppendSteps(budgets, r)
	}
	replaced := false
	for _, r := range rules {
		if r.OwnCap != nil {
			caps = p.AppendSteps(caps, r.OwnCap)
			replaced = replaced || r.Standalone && !r.Shadow && !r.CapAdded
		}
	}
	if p.Cap.Limited() && (anyMethod || p.CapCoversAll || !replaced) {
		caps = p.AppendSteps(caps, &p.Cap)
	}
	return budgets, caps
}

func (p *Profile) compileRoute(m *Method) *Route {
	route := &Route{Profile: p, Method: m}
	if m.Exempt {
		return route
	}
	budgets, caps := p.StepsOf(p.RulesFor(m), m.Ambiguous)
	route.Budgets, route.Caps = withoutIdle(budgets), withoutIdle(caps)
	route.Messages = withoutIdle(p.AppendSteps(nil, &p.Messages))
	for _, s := range slices.Concat(route.Budgets, route.Caps) {
		if s.Rule.Split == ByKey && s.IsOwn() {
			route.KeyRules = append(route.KeyRules, s.Rule)
		}
		route.HasKeys = route.HasKeys || s.IsSplit
		route.HasUnits = route.HasUnits || s.HasUnit
		// A key's override may give its rule a limit, so a reserve's period is enough to need a lease.
		route.HasLeases = route.HasLeases || s.Kind == FleetCap || s.HasUnit && s.Recorded != 0
		route.IsRecorded = route.IsRecorded || s.Recorded != 0
	}
	return route
}

// withoutIdle returns the steps that do something, in no more memory than they need.
func withoutIdle(steps []Step) []Step {
	steps = slices.DeleteFunc(steps, func(s Step) bool { return s.Kind == NoLimit && s.Recorded == 0 && s.Rule.ForPart == nil })
	return append([]Step(nil), steps...)
}

const (
	// Each profile keeps so many routes whatever others keep, which is in proportion to the policy's own size.
	ownRoutes = 2
	// All further routes of a policy have at most so many steps, in about 40 MB. Past that, they are compiled for each call.
	maxSharedSteps = 250_000
)

// routes are those that a profile has compiled, by the id of their class of method.
type routes struct {
	mu       sync.Mutex
	byMethod index.Index[Route]
}

// Route returns the route of a call. If the call named a plan that was wanted and does not exist, known is false.
func (t *Table) Route(tenant, plan string, m *Method) (route *Route, known bool) {
	p, known := t.Profile(tenant, plan)
	if route := p.routes.byMethod.Load(m.id); route != nil {
		return route, known
	}
	route = p.compileRoute(m)
	if m.Ambiguous {
		return route, known // Callers can invent any number of these, so their id of zero is never stored.
	}
	p.routes.mu.Lock()
	defer p.routes.mu.Unlock()
	if p.routes.byMethod.LenLocked() < ownRoutes || t.Methods.sharedSteps.Add(int64(len(route.Budgets)+len(route.Caps))+1) <= maxSharedSteps {
		p.routes.byMethod.StoreLocked(m.id, route)
	}
	return route, known
}

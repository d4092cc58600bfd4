package ledger

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	// Time passes in whole ticks. A tick is longer than a slot of the longest window, so a store's counts are exact.
	tick = 1500 * time.Millisecond
	// An override ends between two ticks.
	overrideTime = 20 * time.Second

	// A lease is renewed so often.
	renewalTime = 4 * time.Second

	reserve = 4
)

// terms are a limit and its window. With no window there is no budget, and an hour stands for the period.
type terms struct {
	limit  int64
	window time.Duration
	shadow bool
}

func (t terms) isPeriod() bool { return t.window == time.Hour }

func (t terms) budget() policy.Budget {
	if t.isPeriod() {
		return policy.PerPeriod(t.limit, policy.Hour)
	}
	return policy.Per(t.limit, t.window)
}

func (t terms) String() string {
	if t.isPeriod() {
		return fmt.Sprintf("limit: %d, period: hour, shadow: %t", t.limit, t.shadow)
	}
	return fmt.Sprintf("limit: %d, window: %v, shadow: %t", t.limit, t.window, t.shadow)
}

// A file is a policy.
type file struct {
	main, user, tokens, trial terms
	tokensPerUser             bool
	cap, places               int
}

func (f file) String() string {
	rules := []string{}
	add := func(t terms, keys string) {
		if t.window > 0 {
			rules = append(rules, fmt.Sprintf("{%s, %v}", keys, t))
		}
	}
	add(f.user, "name: user, per: key, key: user")
	add(f.trial, "name: trial")
	if f.tokensPerUser {
		add(f.tokens, fmt.Sprint("name: tokens, per: key, key: user, unit: tokens, reserve: ", reserve))
	} else {
		add(f.tokens, fmt.Sprint("name: tokens, unit: tokens, reserve: ", reserve))
	}
	layer, capacity := f.main.String(), ""
	if f.cap > 0 {
		layer += fmt.Sprint(", concurrency: ", f.cap)
	}
	if f.places > 0 {
		capacity = fmt.Sprintf(", capacity: {concurrency: %d, wait: %v}", f.places, 2*tick)
	}
	return fmt.Sprintf("{default: {%s, rules: [%s]}%s}", layer, strings.Join(rules, ", "), capacity)
}

var users = []string{"ann", "ann", "bob", "cy", "di"}

var quotas = []struct {
	name string
	terms
}{{"quota-a", terms{limit: 3, window: 8 * tick}}, {"quota-b", terms{limit: 5, window: 40 * tick}}}

// A kind is what a step does.
type kind string

const (
	admit         kind = "admit"
	admitGone     kind = "admit a caller that has gone"
	admitHasty    kind = "admit a caller that waits for one tick"
	charge        kind = "charge"
	release       kind = "release"
	take          kind = "take"
	overdraw      kind = "charge quotas"
	sleep         kind = "sleep"
	reload        kind = "reload"
	setTenant     kind = "SetTenant"
	deleteTenant  kind = "DeleteTenant"
	override      kind = "override"
	lift          kind = "override as unlimited"
	clearOverride kind = "clear the override"
	grant         kind = "Grant"
	resetRule     kind = "ResetRule"
)

// A step means something after any others, so that a sequence can be cut down freely.
type step struct {
	kind         kind
	tenant, user string
	n            int64  // This is a cost, a charge or a number of ticks.
	back         int    // A charge or a release is for the call so many before the latest.
	rule, key    string // An override is for these.
	quotas       int    // Each bit stands for one of the quotas.
	terms        terms
	file         file
}

func (s step) String() string {
	switch s.kind {
	case admit, admitGone, admitHasty:
		return fmt.Sprintf("%s: tenant %s, user %s, cost %d", s.kind, s.tenant, s.user, s.n)
	case take, overdraw:
		return fmt.Sprintf("%s: tenant %s, user %s, cost %d, quotas %02b", s.kind, s.tenant, s.user, s.n, s.quotas)
	case charge:
		return fmt.Sprintf("charge %d tokens to the call %d before the latest", s.n, s.back)
	case release:
		return fmt.Sprintf("release the call %d before the latest", s.back)
	case sleep:
		return fmt.Sprint("sleep for ", time.Duration(s.n)*tick)
	case reload:
		return fmt.Sprint("reload ", s.file)
	case setTenant:
		return fmt.Sprintf("%s: tenant %s, %v", s.kind, s.tenant, s.terms)
	case grant, resetRule:
		return fmt.Sprintf("%s: tenant %s, rule %s, %d units", s.kind, s.tenant, s.rule, s.n)
	case override, lift, clearOverride:
		return fmt.Sprintf("%s: tenant %s, rule %s, key %q, %v", s.kind, s.tenant, s.rule, s.key, s.terms)
	default:
		return fmt.Sprintf("%s: tenant %s", s.kind, s.tenant)
	}
}

type source struct{ *rand.Rand }

func pick[T any](r source, choices ...T) T { return choices[r.IntN(len(choices))] }

func (r source) terms(limits ...int64) terms {
	return terms{limit: pick(r, limits...), window: pick(r, 2*tick, 8*tick, 40*tick, time.Hour)}
}

func (r source) file() file {
	f := file{
		main:   r.terms(6, 20, 60),
		user:   pick(r, terms{}, r.terms(2, 3, 6)),
		tokens: pick(r, terms{}, r.terms(5, 10, 30), r.terms(10, 30, 60), r.terms(0, reserve, 20)),
		trial:  pick(r, terms{}, r.terms(0, 1, 4)),
		cap:    pick(r, 0, 0, 2, 4),
		places: pick(r, 0, 0, 1, 3),
	}
	f.trial.shadow = r.IntN(8) > 0
	f.tokens.shadow = r.IntN(4) == 0
	f.tokensPerUser = !f.tokens.shadow && r.IntN(3) == 0
	return f
}

// draw returns a sequence. It favours a few kinds of step, so that they meet often.
func draw(seed uint64) []step {
	r := source{rand.New(rand.NewPCG(seed, 0))}
	kinds := []kind{
		admit, admit, admit, admit, admitGone, admitHasty, charge, charge, release, release, release,
		take, overdraw, sleep, sleep, reload, setTenant, deleteTenant, override, lift, clearOverride, clearOverride, grant, resetRule,
	}
	for range 3 {
		favourite := pick(r, admit, charge, release, take, sleep, reload, override)
		kinds = append(kinds, favourite, favourite, favourite, favourite, favourite, favourite)
	}
	steps := []step{{kind: reload, file: r.file()}}
	for range 80 {
		s := step{
			kind: pick(r, kinds...), tenant: pick(r, "acme", "acme", "acme", "globex"), user: pick(r, users...),
			n: pick[int64](r, 1, 1, 2, 3), back: pick(r, 0, 0, 1, 2, 3, 5), quotas: 1 + r.IntN(3), terms: r.terms(0, 4, 10, 40), file: r.file(),
		}
		s.rule = pick(r, "main", "main", "user", "tokens")
		if s.rule != "main" {
			s.key = pick(r, "", s.user)
		}
		if s.kind == charge || s.kind == sleep {
			s.n = pick[int64](r, 0, 1, 1, 2, 3, 5, 8, 12, 40)
		}
		steps = append(steps, s)
	}
	return steps
}

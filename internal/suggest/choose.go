package suggest

import (
	"math"
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// slack is how many times its peak with headroom a tenant may get, where that is above the default.
const slack = 2

// A layer is one of the policy in force, and what is suggested in its place.
type layer struct {
	running   *adminapi.Layer
	suggested adminapi.Layer
}

// inherit starts a layer from the one in force. Each limit and cap that was the same as its parent's follows the parent's new one.
func (d *draft) inherit(running *adminapi.Layer, parent *layer) layer {
	l := layer{running: running, suggested: *running}
	l.suggested.Rules = slices.Clone(running.Rules)
	// A default in shadow is the trial that the suggestion ends. Shadow on less than that is kept.
	l.suggested.Shadow = running.Shadow && !d.running.Default.Shadow
	if parent == nil {
		return l
	}
	dropsLimits := running.Rules[0].Unlimited && !parent.running.Rules[0].Unlimited
	for i := range l.suggested.Rules {
		r := &l.suggested.Rules[i]
		before, after := find(parent.running, r.Name), find(&parent.suggested, r.Name)
		if before == nil || dropsLimits {
			continue
		}
		if r.Rate == before.Rate && alike(r, before) && r.Reserve <= before.Reserve {
			r.Rate = after.Rate
		}
		if r.Concurrency == before.Concurrency {
			r.Concurrency = after.Concurrency
		}
	}
	return l
}

// chooseShared chooses the default and the plans.
func (d *draft) chooseShared() {
	byPlan := map[string][]*tenant{}
	for _, t := range d.tenants {
		byPlan[t.Plan] = append(byPlan[t.Plan], t)
	}
	d.defaults = d.inherit(&d.running.Default, nil)
	// Where no tenant without a plan has used a budget, the others are the best guide.
	d.suit(&d.defaults, d.tenants)
	d.suit(&d.defaults, byPlan[""])

	d.plans = map[string]layer{}
	for name, running := range d.running.Plans {
		plan := d.inherit(&running, &d.defaults)
		d.suit(&plan, byPlan[name])
		d.plans[name] = plan
	}
}

// suit gives a layer the limits and caps that suit most of its members. It leaves those that none of them has used.
func (d *draft) suit(l *layer, members []*tenant) {
	for i := range l.suggested.Rules {
		r, running := &l.suggested.Rules[i], &l.running.Rules[i]
		peak := typical(members, func(t *tenant) int64 { return t.peak(running) })
		if peak > 0 && !d.isUnfinished(r) {
			burstPeak := typical(members, func(t *tenant) int64 { return t.burstPeak(running) })
			r.Rate = d.rateFor(running, peak, burstPeak)
		}
	}
	// A plan that lifts the default's cap stays without one.
	main := &l.suggested.Rules[0]
	if calls := typical(members, (*tenant).inFlight); calls > 0 && (main.Concurrency > 0 || l == &d.defaults) {
		main.Concurrency = d.capFor(calls)
	}
}

// isUnfinished reports whether r has a period that is longer than the nodes have watched. Part of a month says little of the whole.
func (d *draft) isUnfinished(r *adminapi.Rule) bool { return r.Period != "" && d.watched < r.Window }

// rateFor returns a rate like r's for these peaks.
//
// A burst's window is its share of the limit, times the whole window. Its peak is known only for the share
// that it has, so it keeps that share, and the limit rises until the burst is large enough. If that would
// take the limit too far above its own peak, there is no burst.
func (d *draft) rateFor(r *adminapi.Rule, peak, burstPeak int64) adminapi.Rate {
	least := r.Reserve
	if r.Name == compiled.Main {
		least = d.least
	}
	rate := r.Rate
	rate.Limit = roundUp(max(d.limitFor(peak), least))
	rate.Burst = 0
	if r.Burst > 0 {
		burst := max(d.limitFor(burstPeak), least)
		limit := math.Ceil(float64(burst) * float64(r.Limit) / float64(r.Burst))
		if limit <= min(d.mostFor(peak), store.MaxLimit) {
			rate.Limit = max(rate.Limit, int64(limit))
			rate.Burst = burst
		}
	}
	if rate.Algorithm == compiled.Algorithms[store.Exact] && rate.Limit > store.MaxExactLimit {
		rate.Algorithm = ""
	}
	return rate
}

func (d *draft) mostFor(peak int64) float64 { return slack * d.headroom * float64(peak) }

// parentOf returns the layer beneath a tenant's entry.
func (d *draft) parentOf(t *tenant) *layer {
	if plan, onPlan := d.plans[t.Plan]; onPlan {
		return &plan
	}
	return &d.defaults
}

// entryFor returns what should govern a tenant. It is the same as its parent wherever that suits the tenant.
func (d *draft) entryFor(t *tenant) adminapi.Layer {
	parent := d.parentOf(t)
	l := d.inherit(t.running, parent)
	for i := range l.suggested.Rules {
		r, running := &l.suggested.Rules[i], &t.running.Rules[i]
		inherited, byDefault := find(&parent.suggested, r.Name), find(&d.defaults.suggested, r.Name)
		if t.peak(running) > 0 {
			r.Rate = d.rateOf(t, running, inherited, byDefault)
		}
	}
	if main := &l.suggested.Rules[0]; t.inFlight() > 0 && main.Concurrency > 0 {
		main.Concurrency = d.capOf(t.inFlight(), parent.suggested.Rules[0].Concurrency)
	}
	return l.suggested
}

// rateOf chooses one of a tenant's budgets, given those of its parent and of the default, which may be nil.
func (d *draft) rateOf(t *tenant, running, inherited, byDefault *adminapi.Rule) adminapi.Rate {
	peak := t.peak(running)
	if d.isUnfinished(running) && peak <= running.Limit {
		return running.Rate
	}
	for _, offer := range []*adminapi.Rule{inherited, byDefault} {
		if !alike(running, offer) || offer.Algorithm != running.Algorithm || offer.Reserve < running.Reserve {
			continue
		}
		isEnough := offer.Limit >= d.limitFor(peak) && (offer.Burst == 0 || offer.Burst >= d.limitFor(t.burstPeak(offer)))
		// A rule that the default lacks has its plan's limit for a default.
		isTooMuch := float64(offer.Limit) > d.mostFor(peak) && alike(offer, byDefault) && offer.Limit > byDefault.Limit
		if isEnough && !isTooMuch {
			return offer.Rate
		}
	}
	return d.rateFor(running, peak, t.burstPeak(running))
}

// capOf chooses the cap of a tenant that has had so many calls in flight.
func (d *draft) capOf(calls, inherited int64) int64 {
	needed, byDefault := d.capFor(calls), d.defaults.suggested.Rules[0].Concurrency
	isTooMuch := float64(inherited) > d.mostFor(calls) && inherited > byDefault
	if inherited >= needed && !isTooMuch {
		return inherited
	}
	return max(needed, byDefault)
}

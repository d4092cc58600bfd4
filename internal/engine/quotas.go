package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math/bits"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// This file is for budgets that code gives for a key of its own, outside the policy. The key is the
// group, so it has a record as a tenant does. The bound on keys is that of the tenant whose call it is.

const (
	// keyPart keeps a key's counters apart from those of a tenant with the same id. It is neither a method nor an address.
	keyPart = ":key"
	// sharedKeyPart names the counter, in the tenant's record, of the keys that are past the bound.
	sharedKeyPart = sharedPart + keyPart
)

// A KeyRequest asks something of a key's quotas. Add each quota, and then Decide.
type KeyRequest struct {
	op     failopen.Op
	tenant string
	cost   int64
	quotas int
	claims *claims
	err    error // This is the first mistake in the request.
}

// NewKeyRequest starts a request that is made in a call of tenant's.
func (e *Engine) NewKeyRequest(op failopen.Op, tenant, key string, cost int64) KeyRequest {
	r := KeyRequest{op: op, tenant: tenant, cost: cost, claims: e.newClaims(key)}
	switch {
	case key == "":
		r.err = errors.New("tenantlimit: the key is empty")
	case cost < 1:
		r.err = fmt.Errorf("tenantlimit: the cost must be at least 1, not %d", cost)
	case op == failopen.Overdraw:
		r.err = e.Store.Serves(compiled.Needs{Adjuster: "tenantlimit: Charge"})
	}
	return r
}

// Add adds a quota.
func (r *KeyRequest) Add(name string, budget *policy.Budget) {
	if r.err != nil {
		return
	}
	r.quotas++
	var steps []quotaStep
	steps, r.err = r.claims.engine.quotas.steps(name, budget)
	for i := 0; i < len(steps) && r.err == nil; i++ {
		r.err = r.claims.addQuota(&steps[i], r.cost)
	}
}

// A quotaCache holds the steps of quotas that were used lately. One that is not there is compiled again.
type quotaCache [1024]atomic.Pointer[compiledQuota]

type compiledQuota struct {
	name   string
	budget policy.Budget
	steps  []quotaStep
}

// A quotaStep is a step with the part and the hash of its counter, which are the same in the record of every key.
type quotaStep struct {
	compiled.Step
	part        string
	counterHash uint64
}

var quotaSeed = maphash.MakeSeed()

func (cache *quotaCache) steps(name string, budget *policy.Budget) ([]quotaStep, error) {
	limit, _ := budget.Limit()
	hash := mix(maphash.String(quotaSeed, name)+uint64(limit), uint64(budget.Window()))
	slot := &cache[hash%uint64(len(cache))]
	if known := slot.Load(); known != nil && known.name == name && known.budget == *budget {
		return known.steps, nil
	}
	if err := budget.Validate(); err != nil {
		return nil, fmt.Errorf("tenantlimit: quota %.80q: %w", name, err)
	}
	fresh := &compiledQuota{name: name, budget: *budget}
	if !budget.IsUnlimited() {
		counter := store.Counter{Name: name, Limit: limit, Untrusted: true}
		counter = compiled.WithSpan(counter, budget.Window(), string(budget.Algorithm()), string(budget.Period()))
		rule := compiled.NewBudget(counter, budget.Burst(), compiled.FromCode).Named(name)
		part := quotaPart(name, budget)
		for _, step := range plainProfile.AppendSteps(nil, &rule) {
			fresh.steps = append(fresh.steps, quotaStep{step, part, memory.CounterHash(&step.Counter, []byte(part))})
		}
	}
	slot.Store(fresh)
	return fresh.steps, nil
}

// plainProfile has the default calendar, and nothing in shadow.
var plainProfile compiled.Profile

// mix makes one hash of two.
func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a^0x9e3779b97f4a7c15, b^0xc2b2ae3d27d4eb4f)
	return high ^ low
}

func (cs *claims) addQuota(step *quotaStep, cost int64) error {
	if step.Counter.Kind == memory.Periodic && cs.engine.Store.Ledger == nil {
		return cs.engine.Store.Serves(compiled.Needs{Ledger: "tenantlimit: a quota's period"})
	}
	for i := range cs.list {
		if other := &cs.list[i]; other.Spec.Name == step.Counter.Name && string(other.Part) == step.part {
			return fmt.Errorf("tenantlimit: two quotas are named %.80q: give each a Name of its own", step.Counter.Name)
		}
	}
	c := cs.add(&step.Step, cost)
	c.Part, c.Hash = append(c.Part, step.part...), step.counterHash
	return nil
}

// Decide carries the request out, and fills in d, which starts empty. A reset makes no decision.
func (r *KeyRequest) Decide(ctx context.Context, d *decision.Decision) error {
	cs, e := r.claims, r.claims.engine
	defer cs.recycle()
	switch {
	case r.err != nil:
		return r.err
	case r.quotas == 0:
		return errors.New("tenantlimit: no quota was given")
	case r.op == failopen.Reset:
		return cs.resetQuotas(ctx)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	err := cs.decideKey(ctx, r, d)
	switch {
	case r.op == failopen.Take && d.Made():
		e.reportQuota(cs.now, d)
	case r.op == failopen.Overdraw && d.Outcome == decision.Denied:
		e.Events.Overdrawn.Add(1)
	}
	return err
}

func (cs *claims) decideKey(ctx context.Context, r *KeyRequest, d *decision.Decision) (err error) {
	e := cs.engine
	defer cs.failOpenOnPanic(d, &err)
	cs.now = e.Now()
	var refusal decision.Decision
	cs.deductFirstFormat(ctx, &refusal)
	if refusal.Made() && r.op != failopen.Overdraw {
		*d = refusal
		return nil
	}

	tenant := e.records.Open(r.tenant)
	if cs.boundQuotaKeys(r, &tenant) {
		err = cs.decideApart(ctx, r, &tenant, d)
	} else {
		err = cs.decide(ctx, r.op, d)
		cs.addQuotaKeys(r, &tenant, d)
	}
	if refusal.Made() {
		d.Join(&refusal)
	}
	return err
}

// boundQuotaKeys applies the tenant's bound, and reports whether any claim is on a shared counter.
func (cs *claims) boundQuotaKeys(r *KeyRequest, tenant *memory.Ref) (anyShared bool) {
	b := &cs.engine.keyBound
	bound := b.perRule
	// Calls with no tenant may stand for all of a service's users, so they are bounded only to keep a store from filling.
	if r.tenant == "" && b.storeKeys == 0 {
		return false
	} else if r.tenant == "" {
		bound = max(bound, b.storeKeys/4)
	}
	keyHash := cs.record.Hash()
	own := len(cs.list)
	for i := range own {
		c := &cs.list[i]
		if c.step.Kind == compiled.Block {
			continue
		}
		c.key.hash, c.key.set = mix(c.Hash, keyHash), c.Hash
		cs.nameTenant(c, r.tenant)
		shared := sharedKeyPart
		if c.isUnnamed() {
			shared = sharedPart + string(c.Part)
		}
		cs.boundKey(i, tenant, bound, shared)
		anyShared = anyShared || cs.list[i].key.isShared
	}
	return anyShared || len(cs.list) > own
}

func (cs *claims) addQuotaKeys(r *KeyRequest, tenant *memory.Ref, d *decision.Decision) {
	if charged := r.op == failopen.Overdraw || r.op == failopen.Take && d.Allowed; !charged || !cs.hasNewKeys {
		return
	}
	for i := range cs.list {
		cs.addKey(&cs.list[i], r.tenant, tenant)
	}
}

// decideApart is decide for quotas of which some are on shared counters. Those are in the tenant's
// record and the rest in the key's, so no one call to the store can charge them all or none.
func (cs *claims) decideApart(ctx context.Context, r *KeyRequest, tenant *memory.Ref, d *decision.Decision) error {
	own := cs.where(cs.group, func(c *claim) bool { return c.Spec.Untrusted })
	defer own.recycle()
	shared := cs.where(r.tenant, func(c *claim) bool { return !c.Spec.Untrusted })
	defer shared.recycle()

	// The shared counters are charged last, so that a spent key never holds units that others need.
	op := r.op
	var other decision.Decision
	var sharedErr error
	if op != failopen.Overdraw && len(own.list) > 0 {
		sharedErr = shared.decide(ctx, failopen.Peek, &other)
		if !other.Allowed {
			op = failopen.Peek
		}
	}
	err := own.decide(ctx, op, d)
	if op == failopen.Overdraw || op == failopen.Take && d.Allowed || len(own.list) == 0 {
		other = decision.Decision{}
		sharedErr = shared.decide(ctx, op, &other)
	}
	if op == failopen.Take && d.Allowed && !other.Allowed {
		own.giveBack()
	}
	d.Join(&other)
	cs.addQuotaKeys(r, tenant, d)
	if d.Outcome == decision.Denied {
		return nil
	}
	return cmp.Or(err, sharedErr)
}

// where returns new claims in a group, on the counters of those that keep accepts.
func (cs *claims) where(group string, keep func(*claim) bool) *claims {
	kept := cs.engine.newClaims(group)
	kept.now = cs.now
	for i := range cs.list {
		if c := &cs.list[i]; keep(c) {
			kept.addCopy(c, c.Cost)
		}
	}
	return kept
}

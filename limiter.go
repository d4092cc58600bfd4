package tenantlimit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Limiter decides calls by a policy. It is safe for concurrent use.
type Limiter struct {
	handle // engine.Of reaches it.

	engine  *engine.Engine
	options options
	metrics *metrics.Member
	close   func() error

	warnUnverified sync.Once
}

// handle is embedded by this name to keep it private.
type handle = engine.Handle

// New returns a Limiter that follows policies. Call [Limiter.Close] when done.
func New(policies *policy.Set, opts ...Option) (*Limiter, error) {
	o := options{certificateFunc: certificateName, storeTimeout: 100 * time.Millisecond, maxSeries: 2000}
	for _, opt := range opts {
		opt(&o)
	}
	switch {
	case policies == nil || compiled.Of(policies).Load() == nil:
		return nil, errors.New("tenantlimit: no policy: make one with policy.NewSet or policyfile.Watch")
	case o.storeTimeout <= 0:
		return nil, fmt.Errorf("tenantlimit: the store timeout must be positive, not %v", o.storeTimeout)
	case o.maxSeries < metrics.MinSeries:
		return nil, fmt.Errorf("tenantlimit: the series cap must be at least %d, not %d", metrics.MinSeries, o.maxSeries)
	case o.maxKeys < 0:
		return nil, fmt.Errorf("tenantlimit: the bound on keys must be positive, not %d", o.maxKeys)
	}
	if o.meterProvider == nil {
		o.meterProvider = otel.GetMeterProvider()
	}
	l := &Limiter{options: o}
	if err := l.start(policies); err != nil {
		return nil, fmt.Errorf("tenantlimit: %w", err)
	}
	return l, nil
}

func (l *Limiter) start(policies *policy.Set) (err error) {
	o := &l.options
	l.metrics, err = metrics.Join(o.meterProvider, text.Label(o.name), o.maxSeries)
	if err != nil {
		return err
	}
	config := engine.Config{
		Name:           text.Label(o.name),
		Store:          o.store,
		StoreTimeout:   o.storeTimeout,
		MaxKeys:        o.maxKeys,
		TrustedProxies: o.trustedProxies,
		NoHeaders:      o.noHeaders,
		Logger:         o.logger,
		Metrics:        l.metrics,
	}
	if f := o.decisionFunc; f != nil {
		config.OnDecision = func(ctx context.Context, c engine.Call, d decision.Decision) {
			f(ctx, publicCall(&c), publicDecision(&d))
		}
	}
	l.engine, err = engine.New(policies, config)
	if err != nil {
		l.metrics.Leave()
		return err
	}
	l.handle = l.engine.Handle()

	meter := l.instrument()
	l.close = sync.OnceValue(func() error {
		defer l.metrics.Leave()
		return errors.Join(l.engine.Close(), meter.Close())
	})
	if err := meter.Err(); err != nil {
		return errors.Join(err, l.close())
	}
	return nil
}

// Close stops the Limiter's background work and waits for it, and sends at once any refusals that
// are being delayed. It may be called more than once, and later calls still get decisions.
func (l *Limiter) Close() error { return l.close() }

// Policies returns the Set that the Limiter follows.
func (l *Limiter) Policies() *policy.Set { return l.engine.Policies }

// Admit decides a call, and charges it if it is allowed. Call release when the
// work is done: it is never nil, and may be called more than once.
//
// If the policy has a capacity, Admit may wait until there is room for the call to run.
// Admit gives no way to charge units later, so all of a reserve from
// [Call.Reserve] counts as used, and is recorded. To charge later, use [Limiter.Acquire].
//
// A refusal is not an error. On a fault, Admit returns the error together with
// a Decision that allows. If ctx has ended or c has a reserve that is out of
// range, it returns an error, and the call is not allowed.
func (l *Limiter) Admit(ctx context.Context, c Call) (d Decision, release func(), err error) {
	var a engine.Admission
	c.copyTo(&a.Call)
	release, err = l.engine.Admit(ctx, &a)
	d.copyFrom(&a.Decision)
	return d, release, err
}

// Observe has f called with each decision that [Limiter.Admit] counts, until stop
// is called. f runs on the call's goroutine, so it must be quick and safe for
// concurrent use. A panic in it is counted, and goes no further.
func (l *Limiter) Observe(f func(Call, Decision)) (stop func()) {
	return l.engine.ObserveCalls(func(c engine.Call, d decision.Decision) { f(publicCall(&c), publicDecision(&d)) })
}

// ObserveQuotas is [Limiter.Observe] for the decisions of [Limiter.Take].
func (l *Limiter) ObserveQuotas(f func(Decision)) (stop func()) {
	return l.engine.ObserveQuotas(func(_ engine.Call, d decision.Decision) { f(publicDecision(&d)) })
}

// A Quota is a budget for a key of your own, outside the policy. Usage belongs
// to the key and the name, so changing the Budget does not reset it. A period
// follows the default calendar, in UTC.
//
// Quotas with no name are told apart by their window or period. So their usage survives a change of
// limit, but not a change of window. Each unnamed quota also costs one more read of the store.
type Quota struct {
	_ struct{}

	Name   string // appears in refusals and metrics
	Budget policy.Budget
}

// Take charges cost to each of a key's quotas, or to none if one has no room.
// A key is any bytes, such as a user's id or an email address. See
// [WithMaxKeysPerRule] for how many a tenant can have.
//
// On a fault, Take returns the error and a Decision that allows, as [Limiter.Admit] does. For an
// empty key, a cost below 1 or an incomplete budget, it returns an error and Allowed is false.
func (l *Limiter) Take(ctx context.Context, key string, cost int64, q ...Quota) (Decision, error) {
	return l.decideKey(ctx, failopen.Take, key, cost, q)
}

// Charge is [Limiter.Take] for work that is already done. It charges whether or
// not there is room, and even if ctx has ended. Allowed is false if the charge leaves a quota past
// its limit. With a cost of 0 it charges nothing, and answers as [Limiter.Peek] does.
func (l *Limiter) Charge(ctx context.Context, key string, cost int64, q ...Quota) (Decision, error) {
	ctx = context.WithoutCancel(ctx)
	switch {
	case cost < 0 || cost > store.MaxLimit:
		return Decision{}, fmt.Errorf("tenantlimit: a charge runs from 0 to 10^12, and this one is %d", cost)
	case cost == 0:
		return l.Peek(ctx, key, q...)
	}
	return l.decideKey(ctx, failopen.Overdraw, key, cost, q)
}

// Peek reports whether [Limiter.Take] would allow a cost of 1, and spends nothing.
func (l *Limiter) Peek(ctx context.Context, key string, q ...Quota) (Decision, error) {
	return l.decideKey(ctx, failopen.Peek, key, 1, q)
}

// Reset forgets a key's usage of the quotas.
func (l *Limiter) Reset(ctx context.Context, key string, q ...Quota) error {
	_, err := l.decideKey(ctx, failopen.Reset, key, 1, q)
	return err
}

func (l *Limiter) decideKey(ctx context.Context, op failopen.Op, key string, cost int64, quotas []Quota) (d Decision, err error) {
	request := l.engine.NewKeyRequest(op, tenantOfCall(ctx), key, cost)
	for i := range quotas {
		request.Add(quotas[i].Name, &quotas[i].Budget)
	}
	var decided decision.Decision
	err = request.Decide(ctx, &decided)
	d.copyFrom(&decided)
	return d, err
}

package activity

import (
	"cmp"
	"hash/maphash"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/highwater"
)

// A Peak is the most that a tenant has used of one budget. A rule whose window or unit has changed has one for each.
type Peak struct {
	Rule, Unit string
	Window     time.Duration // It is zero for a period.
	Period     string
	Split      bool // The peak is that of the rule's busiest key.
	// Limit and Shadow are as the latest call met them.
	Used, Limit int64
	Shadow      bool
	// CutOff says that the limit refused a call, or in shadow stopped counting, so the true peak is higher.
	CutOff bool
}

// A peak holds no part of a policy, which would keep that alive after a reload.
type peak struct {
	rule, unit, period string
	window             time.Duration

	used, limit   atomic.Int64
	refusedAt     atomic.Int64 // This is the highest limit that has refused a call, or zero.
	split, shadow atomic.Bool
}

// CountUsage records how much t has used of a step's budget, and whether that refused a call.
func (t *Tenant) CountUsage(step *compiled.Step, used int64, refused bool) {
	p := t.history.peaks.Load(budgetHash(step))
	if p == nil {
		if p = t.log.addPeak(t.history, step); p == nil {
			return
		}
	}
	highwater.Raise(&p.used, used)
	if refused {
		highwater.Raise(&p.refusedAt, step.Limit)
	}
	if p.limit.Load() != step.Limit {
		p.limit.Store(step.Limit)
	}
	set(&p.shadow, step.Counter.Shadow)
	set(&p.split, step.IsSplit)
}

var unitSeed = maphash.MakeSeed()

// budgetHash tells apart budgets whose usage cannot be compared. The step's hash has the name and the period.
func budgetHash(step *compiled.Step) uint64 {
	hash := step.NameHash + uint64(step.Counter.Window)
	if step.HasUnit {
		hash += maphash.String(unitSeed, step.Rule.Unit)
	}
	return hash
}

func (l *Log) addPeak(h *history, step *compiled.Step) *peak {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.peaks.Load(budgetHash(step)); p != nil {
		return p
	}
	// A call that races with the forgetting of its Tenant may find the history evicted.
	if h.evicted || !l.histories.reservePeak() {
		return nil
	}
	p := &peak{rule: step.Counter.Name, unit: step.Rule.Unit}
	if step.Kind == compiled.Quota {
		p.period = compiled.Periods[step.Counter.Period]
	} else {
		p.window = time.Duration(step.Counter.Window)
	}
	p.limit.Store(step.Limit)
	h.peaks.StoreLocked(budgetHash(step), p)
	return p
}

func (p *peak) read() Peak {
	used, limit, refusedAt := p.used.Load(), p.limit.Load(), p.refusedAt.Load()
	// Once a higher limit has let usage past the one that refused, the peak is a true one again.
	outgrown := limit > refusedAt && used > refusedAt
	return Peak{
		Rule: p.rule, Unit: p.unit, Window: p.window, Period: p.period, Split: p.split.Load(),
		Used: used, Limit: limit, Shadow: p.shadow.Load(), CutOff: refusedAt > 0 && !outgrown,
	}
}

// Peaks returns t's peak under each budget that it has met since the Log began, in order of rule.
// A budget with no limit is not counted, and so has none.
func (t *Tenant) Peaks() (peaks []Peak) {
	if t == nil {
		return nil
	}
	for _, p := range t.history.peaks.All() {
		peaks = append(peaks, p.read())
	}
	slices.SortFunc(peaks, func(a, b Peak) int {
		return cmp.Or(cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Window, b.Window), cmp.Compare(a.Period, b.Period), cmp.Compare(a.Unit, b.Unit))
	})
	return peaks
}

// PeakInFlight returns the most that InFlight has been since the Log began.
func (t *Tenant) PeakInFlight() int64 {
	if t == nil {
		return 0
	}
	return t.history.inFlight.Load()
}

// LastPlan returns the plan that t's latest call named, however old that call is.
func (t *Tenant) LastPlan() string {
	if t == nil {
		return ""
	}
	return load(&t.history.plan)
}

// Since returns when the Log began.
func (l *Log) Since() time.Time { return l.since }

// PeaksComplete reports whether the Log still has every tenant's peaks.
func (l *Log) PeaksComplete() bool { return !l.histories.incomplete.Load() }

// NoteMissedTenant notes that there was no room for some tenant, so the peaks are incomplete.
func (l *Log) NoteMissedTenant() { l.histories.markIncomplete() }

// Idle returns a Tenant that has only id's peaks and last plan, or nil if none are kept.
func (l *Log) Idle(id string) *Tenant {
	h := l.histories.find(id)
	if h == nil {
		return nil
	}
	return &Tenant{id: id, history: h}
}

// WithIdle yields the active tenants, and then each other one that has peaks.
func (l *Log) WithIdle(active iter.Seq[*Tenant]) iter.Seq[*Tenant] {
	return func(yield func(*Tenant) bool) {
		seen := map[*history]bool{}
		for t := range active {
			seen[t.history] = true
			if !yield(t) {
				return
			}
		}
		for _, h := range l.histories.all() {
			if !seen[h] && !yield(&Tenant{id: h.id, history: h}) {
				return
			}
		}
	}
}

// set writes only if a changes.
func set(a *atomic.Bool, value bool) {
	if a.Load() != value {
		a.Store(value)
	}
}

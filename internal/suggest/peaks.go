package suggest

import (
	"math"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// find returns the rule of this name, or nil.
func find(l *adminapi.Layer, name string) *adminapi.Rule {
	for i := range l.Rules {
		if l.Rules[i].Name == name {
			return &l.Rules[i]
		}
	}
	return nil
}

func blocks(r *adminapi.Rule) bool { return !r.Unlimited && r.Limit == 0 }

// hasNumbers reports whether r has a limit that peaks can inform. To block or to admit all is the operator's choice.
func hasNumbers(r *adminapi.Rule) bool { return r != nil && r.Limit > 0 }

// alike reports whether the limits of a and b count the same thing over the same span.
func alike(a, b *adminapi.Rule) bool {
	return hasNumbers(a) && hasNumbers(b) && a.Window == b.Window && a.Period == b.Period &&
		a.Unit == b.Unit && a.Per == b.Per && a.Key == b.Key && slices.Equal(a.Methods, b.Methods)
}

// isOver reports whether p was measured in r's unit, and over its window or period.
func isOver(p adminapi.Peak, r *adminapi.Rule) bool {
	return p.Unit == r.Unit && p.Period == r.Period && (p.Period != "" || time.Duration(p.Window) == r.Window)
}

// isOpen reports whether the tenant has the rule, and is not blocked from it.
func (t *tenant) isOpen(name string) bool {
	own := find(t.running, name)
	return own != nil && (own.Unblocked || !blocks(&t.running.Rules[0]))
}

// peak returns the most room that the tenant needed in a budget like r, or zero.
// A peak over another window, as under an override or an earlier policy, does not count.
func (t *tenant) peak(r *adminapi.Rule) (used int64) {
	if !t.isOpen(r.Name) || !alike(r, find(t.running, r.Name)) {
		return 0
	}
	for _, p := range t.Peaks {
		if p.Rule == r.Name && isOver(p, r) {
			used = max(used, p.Used+t.reserved(r))
		}
	}
	return used
}

// burstPeak returns the most that the tenant may have used in the short window of r's burst.
// That is no more than its peak in any longer window.
func (t *tenant) burstPeak(r *adminapi.Rule) int64 {
	used := t.peak(r)
	if used == 0 {
		return 0
	}
	watched := burstWindow(find(t.running, r.Name).Rate)
	for _, p := range t.Peaks {
		if p.Rule == compiled.BurstName(r.Name) && time.Duration(p.Window) == watched && watched >= burstWindow(r.Rate) {
			used = min(used, p.Used+t.reserved(r))
		}
	}
	return used
}

func burstWindow(r adminapi.Rate) time.Duration {
	return compiled.BurstWindow(r.Limit, r.Window, min(r.Burst, r.Limit))
}

// inFlight returns the most calls that the tenant had in flight, unless it is blocked.
func (t *tenant) inFlight() int64 {
	if !t.isOpen(compiled.Main) {
		return 0
	}
	return t.InFlight
}

// reserved returns the most that the tenant's calls can have held in reserve under r.
// A peak leaves that out, but a limit needs room for it.
func (t *tenant) reserved(r *adminapi.Rule) int64 {
	return int64(min(float64(find(t.running, r.Name).Reserve)*float64(t.InFlight), store.MaxLimit))
}

// typical returns the peak that about nine in ten of the tenants stay within, of those that have one.
// Of two or more it is never the highest, so one abuser does not set everyone's limit.
func typical(tenants []*tenant, peakOf func(*tenant) int64) int64 {
	var peaks []int64
	for _, t := range tenants {
		if peak := peakOf(t); peak > 0 {
			peaks = append(peaks, peak)
		}
	}
	if len(peaks) == 0 {
		return 0
	}
	slices.Sort(peaks)
	return peaks[(len(peaks)-1)*9/10]
}

// limitFor returns the least limit that leaves the headroom above a peak.
func (d *draft) limitFor(peak int64) int64 {
	limit := math.Ceil(float64(peak) * d.headroom)
	if peak >= 100 {
		// Such a window may refuse within 1% of its limit.
		limit = max(limit, math.Ceil(float64(peak)/0.99)+1)
	}
	return int64(min(limit, store.MaxLimit))
}

// capFor returns the cap that leaves the headroom above a peak of calls in flight.
func (d *draft) capFor(peak int64) int64 {
	const maxCap = 1e9
	return roundUp(int64(min(math.Ceil(float64(peak)*d.headroom), maxCap)))
}

// roundUp keeps two significant digits.
func roundUp(n int64) int64 {
	step := int64(1)
	for n/step >= 100 {
		step *= 10
	}
	return (n + step - 1) / step * step
}

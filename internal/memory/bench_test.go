package memory

import (
	"fmt"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
)

// BenchmarkTake times Open and Take, less the clock: each call is taken to come 120 ns after the last.
func BenchmarkTake(b *testing.B) {
	roomy := Spec{Limit: 1e9, Window: int64(time.Minute)}
	for _, c := range []struct {
		name             string
		spec             Spec
		budgets, tenants int
		cost, refund     int64
	}{
		{"one-budget", roomy, 1, 100, 1, 0},
		{"five-budgets", roomy, 5, 100, 1, 0},
		{"many-tenants", roomy, 1, 100_000, 1, 0},
		{"sparse", Spec{Limit: 600, Window: int64(10 * time.Millisecond)}, 1, 1000, 1, 0},
		{"limit-100", Spec{Limit: 100, Window: int64(time.Millisecond)}, 1, 100, 1, 0},
		{"refused", Spec{Limit: 100, Window: int64(time.Minute)}, 1, 100, 1, 0},
		{"quota", Spec{Kind: Periodic, Period: calendar.Month, Limit: 1e12}, 1, 100, 1, 0},
		{"refund", Spec{Limit: 1e12, Window: int64(time.Minute)}, 1, 100, 100, 60},
		{"refund-busy", Spec{Limit: 1e9, Window: int64(10 * time.Millisecond)}, 1, 100, 100, 60},
	} {
		b.Run(c.name, func(b *testing.B) {
			table := New(1_000_000, nil)
			table.Close()
			var claims []*Claim
			for i := range c.budgets {
				spec := c.spec
				spec.Name = fmt.Sprint("budget-", i)
				spec.Seal()
				claims = append(claims, &Claim{Spec: &spec, Hash: spec.Hash, Cost: c.cost})
			}
			ids := make([]string, c.tenants)
			for i := range ids {
				ids[i] = fmt.Sprint("tenant-", i)
				ref := table.Open(ids[i])
				_, _ = table.Take(&ref, claims, table.Now())
			}
			now, next := table.Now(), 0
			b.ReportAllocs()
			for b.Loop() {
				now += 120
				if next++; next == len(ids) {
					next = 0
				}
				ref := table.Open(ids[next])
				if _, err := table.Take(&ref, claims, now); err != nil {
					b.Fatal(err)
				}
				if c.refund > 0 {
					table.Refund(&ref, claims[0], c.refund, now)
				}
			}
		})
	}
}

// BenchmarkRefundFromAnOlderSlot refunds each charge fifty slots later, on a page of a hundred.
func BenchmarkRefundFromAnOlderSlot(b *testing.B) {
	table := New(1, nil)
	table.Close()
	claim := perMinute("tokens", 1e12, 100)
	ref, now := table.Open("acme"), table.Now()
	var receipts [50]Receipt
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		now += int64(time.Minute) / 99
		_, _ = table.Take(&ref, []*Claim{claim}, now)
		receipts[i%len(receipts)], claim.Receipt = claim.Receipt, receipts[i%len(receipts)]
		table.Refund(&ref, claim, 60, now)
	}
}

// BenchmarkNewTenant times a tenant's first call.
func BenchmarkNewTenant(b *testing.B) {
	table := New(math.MaxInt, nil)
	table.Close()
	claims := []*Claim{perMinute("main", 600, 1)}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		ref := table.Open(strconv.Itoa(i))
		_, _ = table.Take(&ref, claims, table.Now())
	}
}

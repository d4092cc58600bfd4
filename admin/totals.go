package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/store"
)

// keyValuesParameter asks for the values of keys, and so needs Write access.
const keyValuesParameter = "key_values"

// totals encodes one row at a time, since there may be millions.
func (h *Handler) totals(w http.ResponseWriter, r *request) *failure {
	if failed := r.parse([]string{"month", "last", keyValuesParameter}); failed != nil {
		return failed
	}
	totals, failed := h.chooseTotals(r)
	if failed != nil {
		return failed
	}
	keyValues := r.query.Get(keyValuesParameter) == "true"
	// The server's own timeout is for short replies. If it cannot be moved, it stands.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(adminapi.TotalsTimeout))
	w.Header().Set("Content-Type", "application/json")

	const opening = `{"totals":[`
	list := adminapi.Totals{Node: h.node, Scope: adminapi.ScopeOf(h.limiter.StoreStatus().Shared), Complete: true}
	for total, err := range totals {
		if errors.Is(err, store.ErrExpired) && list.Rows == 0 {
			return badField("month", err.Error())
		}
		if err := cmp.Or(r.Context().Err(), err); err != nil {
			list.Complete = false
			list.UsageLost = errors.Is(err, store.ErrIncomplete)
			list.Error = err.Error()
			break
		}
		before := ","
		if list.Rows == 0 {
			before = opening
		}
		row := adminapi.TotalOf(total, keyValues)
		list.Count(row)
		// Marshaling cannot fail on these types.
		encoded, _ := json.Marshal(row)
		fmt.Fprintf(w, "%s\n%s", before, encoded)
	}
	if list.Rows == 0 {
		fmt.Fprint(w, opening)
	}
	// The list's fields go on in the object that is already open.
	encoded, _ := json.Marshal(list)
	fmt.Fprintf(w, "\n],%s\n", encoded[1:])
	return nil
}

// chooseTotals returns the list that r asks for.
func (h *Handler) chooseTotals(r *request) (iter.Seq2[tenantlimit.MonthTotal, error], *failure) {
	last := r.query.Get("last") == "true"
	if !r.query.Has("month") {
		return h.recentTotals(r.Context(), last), nil
	}
	if last {
		return nil, badField("month", "cannot be given with last")
	}
	month, err := adminapi.ParseMonth(r.query.Get("month"))
	if err != nil {
		return nil, badField("month", err.Error())
	}
	return h.limiter.MonthTotals(r.Context(), month.Year, month.Month), nil
}

// recentTotals lists each budget's period under way, or its last, in the same form as a month's rows.
func (h *Handler) recentTotals(ctx context.Context, last bool) iter.Seq2[tenantlimit.MonthTotal, error] {
	return func(yield func(tenantlimit.MonthTotal, error) bool) {
		for t, err := range h.limiter.Totals(ctx) {
			usage := t.Current
			if last {
				usage = t.Last
			}
			if err == nil && usage.End.IsZero() {
				continue
			}
			row := tenantlimit.MonthTotal{Tenant: t.Tenant, Rule: t.Rule, Part: t.Part, Unit: t.Unit, Period: t.Period, PeriodUsage: usage}
			if !yield(row, err) {
				return
			}
		}
	}
}

package adminapi

import "fmt"

// Verdict says whether the limiter is throttling, the server is full, the store
// is failing, or none of those.
func (h Health) Verdict() string {
	verdict, r := h.budgetVerdict(), h.Recent
	full := fmt.Sprintf("The server is full%s: %d of %d calls were refused for capacity in the last minute.",
		h.Capacity.inFullPools(), r.RefusedForCapacity, r.Calls)
	switch {
	case h.Full() && !h.Store.Healthy:
		return verdict + " " + full
	case h.Full() && r.OverBudget()+h.Quotas.Recent.Refused > 0:
		return full + " " + verdict
	case h.Full():
		return full + " No call was over a budget."
	case r.ShadowDeniedForCapacity > 0:
		return fmt.Sprintf("%s The capacity, in shadow, would have refused %d.", verdict, r.ShadowDeniedForCapacity)
	}
	return verdict
}

// budgetVerdict leaves out the refusals for capacity.
func (h Health) budgetVerdict() string {
	r, q := h.Recent, h.Quotas.Recent
	refused := "refused"
	if h.Full() {
		refused = "over a budget"
	}
	switch {
	case !h.Store.Healthy:
		return "The store is failing, so limits are not fully enforced. The fault itself refuses no call."
	case r.OverBudget() > 0 && q.Refused > 0:
		return fmt.Sprintf("Throttling: %d of %d calls were %s in the last minute, and so were %d of %d uses of quotas.",
			r.OverBudget(), r.Calls, refused, q.Refused, q.Calls)
	case q.Refused > 0:
		return fmt.Sprintf("Throttling: %d of %d uses of quotas were refused in the last minute.", q.Refused, q.Calls)
	case r.OverBudget() > 0:
		return fmt.Sprintf("Throttling: %d of %d calls were %s in the last minute.", r.OverBudget(), r.Calls, refused)
	case r.Calls == 0 && q.Calls > 0:
		return fmt.Sprintf("Not throttling: none of %d uses of quotas was refused in the last minute, and no other call reached the limiter.", q.Calls)
	case r.Calls == 0:
		return "No call has reached the limiter in the last minute."
	default:
		return fmt.Sprintf("Not throttling: none of %d calls was refused in the last minute.", r.Calls)
	}
}

// FailedOpen counts the calls and the uses of quotas that failed open.
func (h Health) FailedOpen() int64 { return h.Recent.FailedOpen + h.Quotas.Recent.FailedOpen }

package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// keyValuesParameter asks for the values of keys, and so needs Write access.
const keyValuesParameter = "key_values"

// totals writes each row as the store gives it, since there may be millions.
func (h *Handler) totals(w http.ResponseWriter, r *request) *failure {
	if failed := r.parse([]string{"last", keyValuesParameter}); failed != nil {
		return failed
	}
	last, keyValues := r.query.Get("last") == "true", r.query.Get(keyValuesParameter) == "true"
	// The server's own timeout is for short replies. If it cannot be moved, it stands.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(adminapi.TotalsTimeout))
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"totals":[`)

	list := adminapi.Totals{Node: h.node, Scope: adminapi.ScopeOf(h.limiter.StoreStatus().Shared), Complete: true}
	separator := "\n"
	for total, err := range h.limiter.Totals(r.Context()) {
		if err := cmp.Or(err, r.Context().Err()); err != nil {
			list.Complete, list.Error = false, err.Error()
			break
		}
		if row := adminapi.TotalOf(total, last, keyValues); !row.End.IsZero() {
			// Marshaling cannot fail on these types.
			encoded, _ := json.Marshal(row)
			fmt.Fprintf(w, "%s%s", separator, encoded)
			separator = ",\n"
		}
	}
	// The list's fields go on in the object that is already open.
	encoded, _ := json.Marshal(list)
	fmt.Fprintf(w, "\n],%s\n", encoded[1:])
	return nil
}

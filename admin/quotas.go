package admin

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// maxQuotaNames bounds the names that are kept, since code may build them from input.
const maxQuotaNames = 100

// quotaActivity counts the recent decisions of Limiter.Take. Only refusals are
// counted by name: a decision that allows names just one of the quotas it charged.
type quotaActivity struct {
	total counts

	mu     sync.Mutex
	byName map[string]*counts
	others counts
}

func (q *quotaActivity) record(bucket uint32, d tenantlimit.Decision) {
	q.total.add(bucket, &d)
	if d.Allowed {
		return
	}
	name := text.Label(d.Rule)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byName[name] == nil && len(q.byName) < maxQuotaNames {
		q.byName[strings.Clone(name)] = new(counts)
	}
	cmp.Or(q.byName[name], &q.others).add(bucket, &d)
}

// empty clears a bucket, and forgets the names that then have no refusal.
func (q *quotaActivity) empty(bucket uint32) {
	q.total.empty(bucket)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.others.empty(bucket)
	for name, c := range q.byName {
		c.empty(bucket)
		if c.sum().Refused == 0 {
			delete(q.byName, name)
		}
	}
}

func (q *quotaActivity) sum() adminapi.Quotas {
	q.mu.Lock()
	defer q.mu.Unlock()
	quotas := adminapi.Quotas{Recent: q.total.sum(), OtherRefused: q.others.sum().Refused}
	for name, c := range q.byName {
		quotas.Refusing = append(quotas.Refusing, adminapi.Quota{Name: name, Refused: c.sum().Refused})
	}
	slices.SortFunc(quotas.Refusing, func(a, b adminapi.Quota) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(a.Name, b.Name))
	})
	return quotas
}

package fairqueue

import "github.com/tenantlimit/tenantlimit/internal/text"

// IsLight reports whether a tenant was asking for less than its share when it was last ranked.
func (q *Queue) IsLight(id string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	t := q.scheduler.byID[text.Keep(id)]
	return t != nil && t.light()
}

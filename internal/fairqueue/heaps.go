package fairqueue

// A turn is a waiting tenant's claim to the next place. The heap holds its terms
// by value, so that sifting through thousands of tenants stays in the cache.
type turn struct {
	level, service float64
	number         uint64 // This is that of its oldest waiter.
	tenant         *tenant
}

func (t *tenant) turn() turn {
	// Counting the next call in advance lets a quick call past a slow one with an equal claim.
	return turn{t.level(), t.service + t.callTime.Seconds()/t.weight, t.waiting.Front().Value.(*waiter).number, t}
}

// byTurn is a container/heap with the best claim first.
type byTurn []turn

func (h byTurn) Len() int { return len(h) }

func (h byTurn) Less(i, j int) bool {
	switch a, b := &h[i], &h[j]; {
	case a.level != b.level:
		return a.level < b.level
	case a.service != b.service:
		return a.service < b.service
	default:
		return a.number < b.number
	}
}

func (h byTurn) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].tenant.turnIndex, h[j].tenant.turnIndex = i, j
}

func (h *byTurn) Push(x any) {
	t := x.(*tenant)
	t.turnIndex, *h = len(*h), append(*h, t.turn())
}

func (h *byTurn) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = turn{}, (*h)[:last]
	return nil
}

// byBacklog is a container/heap with the longest line first.
type byBacklog []*tenant

func (h byBacklog) Len() int           { return len(h) }
func (h byBacklog) Less(i, j int) bool { return h[i].backlog() > h[j].backlog() }

func (h byBacklog) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].backlogIndex, h[j].backlogIndex = i, j
}

func (h *byBacklog) Push(x any) {
	t := x.(*tenant)
	t.backlogIndex, *h = len(*h), append(*h, t)
}

func (h *byBacklog) Pop() any {
	last := len(*h) - 1
	(*h)[last], *h = nil, (*h)[:last]
	return nil
}

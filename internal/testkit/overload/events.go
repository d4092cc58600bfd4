package overload

import "time"

type event struct {
	at     time.Duration
	serial int
	f      func()
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.serial < other.serial
}

// events is a binary heap with the earliest first. With container/heap, a run takes half as long again.
type events []event

func (es *events) push(e event) {
	h := append(*es, e)
	i := len(h) - 1
	for ; i > 0 && e.before(&h[(i-1)/2]); i = (i - 1) / 2 {
		h[i] = h[(i-1)/2]
	}
	h[i], *es = e, h
}

func (es *events) pop() event {
	h := *es
	first, last, i := h[0], h[len(h)-1], 0
	for child := 1; child < len(h)-1; i, child = child, 2*child+1 {
		if h[child+1].before(&h[child]) {
			child++
		}
		if !h[child].before(&last) {
			break
		}
		h[i] = h[child]
	}
	h[i], *es = last, h[:len(h)-1]
	return first
}

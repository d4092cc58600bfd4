package hold

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRecentKeepsWhatIsUsedAndForgetsTheRest(t *testing.T) {
	var r recent[int]
	create := func() *int { return new(int) }
	busy, idle := r.get("busy", create), r.get("idle", create)
	for i := range 2 * generationSize {
		r.get(i, create)
		if i%1000 == 0 {
			assert.Same(t, busy, r.get("busy", create))
		}
	}
	assert.NotSame(t, idle, r.get("idle", create))
}

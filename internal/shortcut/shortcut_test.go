package shortcut_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/shortcut"
)

func TestNumberedNamesSeldomShareAPlace(t *testing.T) {
	for _, format := range []string{"%d", "t%d", "org-%d", "tenant-%d", "tenant-%06d", "%d.example.com"} {
		var table shortcut.Table[int]
		places := map[*atomic.Pointer[int]]bool{}
		for i := range 100 {
			places[table.Place(shortcut.Hash(fmt.Sprintf(format, i)))] = true
		}
		assert.Greater(t, len(places), 95, format)
	}
}

package compiled

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNamesWithTheSameEndAreToldApart(t *testing.T) {
	name := func(i int) string { return fmt.Sprintf("/shop.v1.Service%04d/ListEverything", i) }
	const names = 1000
	methods := NewMethods()
	for cost := int64(1); cost <= 2; cost++ {
		for i := range names {
			methods.Store(name(i), &Method{Cost: cost * int64(i)})
		}
		for i := range 2 * names {
			require.Equal(t, cost*int64(i%names), methods.Find(name(i%names)).Cost)
		}
	}

	remembered := 0
	for i := range methods.seen {
		if methods.seen[i].Load().isCurrent(methods.version.Load()) {
			remembered++
		}
	}
	require.Greater(t, remembered, names*3/4, "one end must not crowd the names into one place")
}

func BenchmarkFind(b *testing.B) {
	const name = "/shop.v1.Search/Query"
	want := &Method{Cost: 2}
	methods := NewMethods()
	methods.Store("/grpc.health.v1.Health/*", &Method{Exempt: true})
	methods.Store("/shop.v1.Search/*", want)
	for label, find := range map[string]func(string) *Method{"cache=on": methods.Find, "cache=off": methods.lookUp} {
		b.Run(label, func(b *testing.B) {
			for b.Loop() {
				if find(name) != want {
					b.Fatal("found the wrong method")
				}
			}
		})
	}
}

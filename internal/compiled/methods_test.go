package compiled

import "testing"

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

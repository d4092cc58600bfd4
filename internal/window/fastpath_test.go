package window

import "testing"

// BenchmarkFastPath admits a hit that joins the newest slot.
func BenchmarkFastPath(b *testing.B) {
	r := &Request{Limit: 1 << 40, Window: 1 << 40, Cost: 1}
	run := func(name string, admit func(*Page) bool) {
		b.Run(name, func(b *testing.B) {
			p := New(r, 0)
			for b.Loop() {
				if !admit(p) {
					p = New(r, 0) // The tail's word is full.
				}
			}
		})
	}
	run("with", func(p *Page) bool {
		verdict, swap, _ := p.FastPath(r, 0)
		return verdict.Allowed && swap.Commit()
	})
	run("without", func(p *Page) bool {
		var v View
		v.Read(p, 0, r.Window)
		allowed := v.Verdict(r).Allowed
		_, next, ok := v.Charge(r)
		return allowed && ok && next == nil
	})
}

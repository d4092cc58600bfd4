package compiled

import "strings"

// A Pattern is one that the policy mentions.
type Pattern struct {
	Text string
	// Method includes what the wildcards that cover the pattern say, and Wider is that part alone.
	Method, Wider *Method
}

// Patterns returns every pattern that the policy mentions, in no order.
func (ms *Methods) Patterns() (all []Pattern) {
	for name, m := range ms.byName.Range {
		all = append(all, Pattern{Text: name, Method: m, Wider: ms.wider(name, m)})
	}
	for root, m := range ms.byRoot.Range {
		all = append(all, Pattern{Text: root + "/*", Method: m, Wider: ms.wider(root, m)})
	}
	return all
}

// wider returns the narrowest wildcard that covers a name or a root, other than own.
func (ms *Methods) wider(name string, own *Method) *Method {
	for root := range Roots(name) {
		if m, ok := ms.byRoot.Load(root); ok && m != own {
			return m
		}
	}
	return &ms.Unlisted
}

// IsHealth reports whether p is a method of gRPC health, which is exempt in every policy.
func (p Pattern) IsHealth() bool {
	method, ok := strings.CutPrefix(p.Text, "/grpc.health.v1.Health/")
	return ok && (method == "Check" || method == "List" || method == "Watch")
}

package tenantlimit_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

// BenchmarkSimple admits a call that meets only the main budget. A rule for some other method makes it take the general way.
func BenchmarkSimple(b *testing.B) {
	other := policy.Rule{Name: "other", Methods: []string{"/other.v1.Other/*"}, Budget: policy.PerMinute(1)}
	for name, rules := range map[string][]policy.Rule{"simple=on": nil, "simple=off": {other}} {
		b.Run(name, func(b *testing.B) {
			set, err := policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerMinute(1e9), Rules: rules}})
			require.NoError(b, err)
			l, err := tenantlimit.New(set)
			require.NoError(b, err)
			defer l.Close()
			for b.Loop() {
				if d, _, _ := l.Admit(b.Context(), acme); !d.Allowed {
					b.Fatal("the call was refused")
				}
			}
		})
	}
}

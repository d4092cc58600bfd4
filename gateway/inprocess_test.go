package gateway_test

import (
	"net/http"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func TestInProcessWarnsOfRulesThatItCannotApply(t *testing.T) {
	const withRule = `default: {limit: 9, window: 1m, rules: [{name: a, methods: [/shop.v1.Search/Query], limit: 1, window: 1m}]}`
	warnings := func(yaml string, opts ...gateway.Option) []string {
		l := harness.New(t, yaml)
		runtime.NewServeMux(gateway.InProcess(l.Limiter, opts...))
		return l.Log.Lines("gateway.WithMethodFunc")
	}
	assert.Len(t, warnings(withRule), 1)
	assert.Empty(t, warnings(withRule, gateway.WithMethodFunc(func(*http.Request) string { return "/shop.v1.Search/Query" })))
	assert.Empty(t, warnings("default: {limit: 9, window: 1m}\nexempt: [/shop.v1.Search/Ping]"))
}

package policyfile_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestAWholeNumberMayHaveAnExponent(t *testing.T) {
	for number, want := range map[string]int64{
		"1e+06": 1_000_000, "1.234567e+06": 1_234_567, "6E3": 6000, `"1e+12"`: 1e12, "1500e-2": 15, "0e0": 0,
	} {
		c := harness.Parse(t, "default:\n  window: 1m\n  limit: "+number)
		assert.Equal(t, policy.PerMinute(want), c.Default.Budget, number)
	}
	for number, want := range map[string]string{
		"1.5e0":                     "is not a whole number",
		"1.00000000000000000001e+6": "is not a whole number",
		"010e1":                     "is not a whole number",
		"1e999999999":               "is not a whole number",
		"1e13":                      "is out of range",
		"1e999":                     "1e999 is out of range",
		"-1e3":                      "is out of range",
	} {
		assert.Contains(t, mistakes(t, inTenant("limit: "+number))[0], want, number)
	}
}

func TestAFileMayDeclareYAML12(t *testing.T) {
	for _, start := range []string{
		"%YAML 1.2\n---\n",
		"\ufeff# limits\r\n\r\n%YAML  1.2 # the version\r\n---\r\n",
		"%TAG !e! tag:example.com,2000:\n%YAML 1.2\n---\n",
	} {
		assert.Equal(t, policy.PerMinute(600), harness.Parse(t, start+base).Default.Budget, start)
	}
	assert.Contains(t, mistakes(t, "%YAML 1.2\n---\n"+base+"limt: 5")[0], "f:4: limt")
	assert.Contains(t, mistakes(t, "%YAML 2.0\n---\n"+base)[0], "remove the %YAML line")
	assert.Contains(t, harness.Parse(t, base+"tenants: {'%YAML 1.2': {}}").Tenants, "%YAML 1.2")
}

// Package policy says which tenant may do how much. A [Config] is the policy as
// data, and a [Set] holds the one in force. Package policyfile reads a Config
// from YAML and keeps a Set up to date with the file.
package policy

// A Config is a whole policy.
type Config struct {
	_ struct{}

	// Default governs every tenant that is not listed. It needs a whole budget.
	Default Policy
	// Anonymous governs calls with no tenant, which all share one budget. It
	// inherits from Default, but cannot become unlimited that way.
	Anonymous Policy
	// Tenants inherit from Default.
	Tenants map[string]Policy
	// Exempt lists methods that are neither limited nor counted, as
	// "/package.Service/Method" or "/package.Service/*". gRPC health always is.
	Exempt []string
}

// A Policy is what a tenant may do. A field left at its zero value is inherited.
type Policy struct {
	_ struct{}

	// Budget is the main budget, which all of a tenant's calls share.
	Budget Budget
}

// Validate reports every mistake in c. See [FieldError].
func (c Config) Validate() error {
	_, err := compile(c)
	return err
}

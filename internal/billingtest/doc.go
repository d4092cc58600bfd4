// Package billingtest holds the tests that use the library as the owner of a paid API does: through
// its public API, from the calls that are served to the rows that are billed. It has no other code.
package billingtest

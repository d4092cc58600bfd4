// Package e2e tests the limiter together with libraries that its own module
// does not depend on.
package e2e

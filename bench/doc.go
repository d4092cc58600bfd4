// Package bench measures tenantlimit beside other Go limiters. It is a module
// of its own, so that they stay out of the library's go.mod. Run `make bench`.
//
// This package has the stores: their accuracy, their speed, and how they bear faults and size.
// `make stores` runs it. Whole calls are timed in package paths.
package bench

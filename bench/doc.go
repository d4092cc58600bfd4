// Package bench measures tenantlimit beside other Go limiters. It is a module
// of its own, so that they stay out of the library's go.mod. Run `make bench`.
package bench

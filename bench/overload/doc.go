// Package overload measures fair share beside its peers. It is a module of its
// own because one of them brings in much of Kubernetes. Run it with `make overload`.
package overload

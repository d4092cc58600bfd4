// Package shopv1 is the small API that the examples put limits on. It is
// generated from shop.proto and http.yaml by "make generate".
package shopv1

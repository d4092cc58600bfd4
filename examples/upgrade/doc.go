// Package upgrade tests a rolling upgrade. It builds each commit listed in
// .ci/released, and runs it beside this code on one Redis.
package upgrade

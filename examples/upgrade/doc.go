// Package upgrade tests a rolling upgrade. It builds the commit named in
// .ci/released, and runs it beside this code on one Redis.
package upgrade

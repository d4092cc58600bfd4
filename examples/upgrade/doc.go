// Package upgrade tests that what a release has stored opens in this code. It builds
// each commit listed in .ci/released, has it write to Redis, stops it, and reads on
// from there. It also checks that the release's policy files keep their meaning.
package upgrade

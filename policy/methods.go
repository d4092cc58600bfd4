package policy

import "regexp"

const healthService = "/grpc.health.v1.Health/"

var methodPattern = regexp.MustCompile(`^/[\w-]+(\.[\w-]+)*/([\w-]+|\*)$`)

func checkPattern(ps *problems, at *path, pattern string) {
	if !methodPattern.MatchString(pattern) {
		ps.add(at, "%.80q is not a method pattern: write /package.Service/Method or /package.Service/*", pattern)
	}
}

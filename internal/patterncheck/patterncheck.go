// Package patterncheck finds the patterns of a policy that were meant for gRPC methods, and match none.
package patterncheck

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/spelling"
)

// qualifiedService is a service's name as protobuf's style has it, such as shop.v1.Search.
var qualifiedService = regexp.MustCompile(`^([A-Za-z_]\w*\.)+[A-Z]\w*$`)

// A name is a slip for a service's if it has at most one wrong letter in so many.
const lettersPerSlip = 6

// Check returns an error with a line for each such pattern, or nil. methods are full names.
func Check(patterns []compiled.Pattern, methods []string) error {
	if len(methods) == 0 {
		return errors.New("tenantlimit: the server has no methods: register its services before CheckMethods")
	}
	methods = slices.Sorted(slices.Values(methods))
	matching := map[string]bool{}
	for _, method := range methods {
		matching[method] = true
		for root := range compiled.Roots(method) {
			matching[root+"/*"] = true
		}
	}

	var unmatched []string
	for _, p := range patterns {
		if !matching[p.Text] && !p.IsHealth() && isForGRPC(p.Text, methods) {
			unmatched = append(unmatched, p.Text)
		}
	}
	slices.Sort(unmatched)
	var errs []error
	for _, pattern := range unmatched {
		errs = append(errs, fmt.Errorf("tenantlimit: the pattern %q matches no method; the nearest is %q", pattern, nearest(pattern, methods)))
	}
	return errors.Join(errs...)
}

// isForGRPC tells a pattern for gRPC from an HTTP path, by its first segment.
func isForGRPC(pattern string, methods []string) bool {
	first, _ := spelling.CutFirst(pattern)
	if qualifiedService.MatchString(first) {
		return true
	}
	return slices.ContainsFunc(methods, func(method string) bool {
		service, _ := spelling.CutFirst(method)
		lacksPackage := strings.HasSuffix(service, "."+first)
		isPackageAlone := strings.Contains(first, ".") && strings.HasPrefix(service, first+".")
		isSlip := distance(first, service) <= len(service)/lettersPerSlip
		return lacksPackage || isPackageAlone || isSlip
	})
}

// nearest returns the method that is most like a pattern. For a wildcard, only the services are compared.
func nearest(pattern string, methods []string) string {
	root, isWildcard := strings.CutSuffix(pattern, "/*")
	distanceTo := func(method string) int {
		if service, _ := spelling.CutFirst(method); isWildcard {
			return distance(root, "/"+service)
		}
		return distance(pattern, method)
	}
	return slices.MinFunc(methods, func(a, b string) int { return distanceTo(a) - distanceTo(b) })
}

// distance is the Levenshtein distance between a and b, whatever their case.
func distance(a, b string) int {
	a, b = strings.ToLower(a), strings.ToLower(b)
	previous, current := make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range previous {
		previous[j] = j
	}
	for i := range len(a) {
		current[0] = i + 1
		for j := range len(b) {
			replace := previous[j]
			if a[i] != b[j] {
				replace++
			}
			current[j+1] = min(replace, previous[j+1]+1, current[j]+1)
		}
		previous, current = current, previous
	}
	return previous[len(b)]
}

package policyfile

import (
	"fmt"

	"go.yaml.in/yaml/v4"
)

// Aliases may expand a file to aliasFloor nodes, or to aliasRatio times its own
// size, but never past aliasCeiling.
const (
	aliasFloor   = 100_000
	aliasRatio   = 50
	aliasCeiling = 10_000_000
)

// checkAliases measures what root expands to, without expanding it.
func (d *decoder) checkAliases(root *yaml.Node) bool {
	m := measure{anchors: map[*yaml.Node]int{}}
	size := m.size(root)
	limit := min(max(aliasFloor, aliasRatio*m.written), max(aliasCeiling, m.written))
	if size > limit {
		d.add(m.largest.Line, fmt.Sprintf("aliases expand the file past its limit of %d keys and values, or refer to themselves", limit))
		return false
	}
	return true
}

type measure struct {
	anchors map[*yaml.Node]int
	written int
	// largest is the alias that expands furthest.
	largest     *yaml.Node
	largestSize int
}

// infiniteSize is past every limit, and can be added to itself.
const infiniteSize = 1 << 29

func (m *measure) size(n *yaml.Node) int {
	size := 1 + len(n.Value)/32
	m.written += size
	if n.Kind == yaml.AliasNode {
		size, known := m.anchors[n.Alias]
		// An unknown size means that the alias is inside its own anchor.
		if !known {
			size = infiniteSize
		}
		if size > m.largestSize {
			m.largest, m.largestSize = n, size
		}
		return size
	}
	for _, child := range n.Content {
		size = min(size+m.size(child), infiniteSize)
	}
	if n.Anchor != "" {
		m.anchors[n] = size
	}
	return size
}

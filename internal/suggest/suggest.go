// Package suggest turns the peaks that nodes have seen into a policy file.
//
// The file has the shape of the policy in force: its plans, rules, windows and
// other settings. Only limits, bursts and caps change. The default and each
// plan get what suits nine in ten of their tenants, and the rest get entries.
package suggest

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// A tenant is what all the nodes have seen of one.
type tenant struct {
	adminapi.TenantPeaks
	// running is the layer that governs it in the policy in force.
	running *adminapi.Layer
}

func (t *tenant) seen() bool { return len(t.Peaks) > 0 || t.InFlight > 0 }

// A draft is a suggestion in the making.
type draft struct {
	nodes    []adminapi.NodePeaks
	running  adminapi.Policy
	headroom float64
	// watched is the longest that any node has watched.
	watched time.Duration
	// tenants are in order of id, and do not include anonymous.
	tenants   []*tenant
	anonymous *tenant
	// least is the cost of the dearest method, which a main budget must have room for.
	least int64

	defaults layer
	plans    map[string]layer
}

// Policy returns a policy file whose limits are the nodes' peaks times headroom, which must be at least 1.
func Policy(nodes []adminapi.NodePeaks, headroom float64) (string, error) {
	d, err := newDraft(nodes, headroom)
	if err != nil {
		return "", err
	}
	d.chooseShared()
	file := d.write()
	if _, err := policyfile.Parse("suggestion", []byte(file)); err != nil {
		return "", fmt.Errorf("the peaks do not make a policy that loads: %w", err)
	}
	return file, nil
}

func newDraft(nodes []adminapi.NodePeaks, headroom float64) (*draft, error) {
	if len(nodes) == 0 {
		return nil, errors.New("there is no node to read")
	}
	d := &draft{nodes: nodes, running: nodes[0].Policy, headroom: headroom, least: 1}
	byID := map[string]*tenant{"": {TenantPeaks: adminapi.TenantPeaks{Who: adminapi.WhoIs("")}}}
	for i, node := range nodes {
		if !isWhole(node) {
			return nil, fmt.Errorf("node %d answered, but not with peaks and a policy", i+1)
		}
		if !reflect.DeepEqual(node.Policy, d.running) {
			return nil, fmt.Errorf("nodes 1 and %d have different policies, so their peaks cannot be compared: ask again once they have the same", i+1)
		}
		d.watched = max(d.watched, watchedBy(node))
		for _, seen := range node.Tenants {
			if byID[seen.ID()] == nil {
				byID[seen.ID()] = &tenant{TenantPeaks: adminapi.TenantPeaks{Who: seen.Who}}
			}
			byID[seen.ID()].merge(seen)
		}
	}

	var all []*tenant
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		byID[id].running = d.runningLayer(byID[id])
		all = append(all, byID[id])
	}
	if !slices.ContainsFunc(all, (*tenant).seen) {
		return nil, fmt.Errorf("no usage was seen in %s of watching: a node starts afresh when it restarts, and exempt methods are not counted", roughly(d.watched))
	}
	d.anonymous, d.tenants = all[0], all[1:]
	for _, cost := range d.running.Costs {
		d.least = max(d.least, cost)
	}
	return d, nil
}

// isWhole reports whether each of a node's layers has its main budget.
func isWhole(node adminapi.NodePeaks) bool {
	layers := slices.AppendSeq([]adminapi.Layer{node.Policy.Default, node.Policy.Anonymous}, maps.Values(node.Policy.Plans))
	for _, t := range node.Tenants {
		if t.Entry != nil {
			layers = append(layers, t.Entry.Layer)
		}
	}
	return !slices.ContainsFunc(layers, func(l adminapi.Layer) bool { return len(l.Rules) == 0 })
}

func watchedBy(node adminapi.NodePeaks) time.Duration {
	return time.Duration(node.WatchedMS) * time.Millisecond
}

// merge adds what one more node has seen. Peaks are never summed. On a shared store each node sees the
// fleet's usage, and otherwise each enforces its limits alone. The same holds for a cap, with or without fleet.
func (t *tenant) merge(other adminapi.TenantPeaks) {
	// A node that the tenant has not called does not know the plan that its calls name.
	if t.Plan == "" && other.Plan != "" || t.Entry == nil && other.Entry != nil {
		t.Plan, t.Entry = other.Plan, other.Entry
	}
	t.InFlight = max(t.InFlight, other.InFlight)
	for _, peak := range other.Peaks {
		i := slices.IndexFunc(t.Peaks, func(p adminapi.Peak) bool {
			return p.Rule == peak.Rule && p.Unit == peak.Unit && p.Window == peak.Window && p.Period == peak.Period
		})
		if i < 0 {
			t.Peaks = append(t.Peaks, peak)
			continue
		}
		t.Peaks[i].Used = max(t.Peaks[i].Used, peak.Used)
		t.Peaks[i].CutOff = t.Peaks[i].CutOff || peak.CutOff
	}
}

func (d *draft) runningLayer(t *tenant) *adminapi.Layer {
	plan, onPlan := d.running.Plans[t.Plan]
	switch {
	case t.Anonymous:
		return &d.running.Anonymous
	case t.Entry != nil:
		return &t.Entry.Layer
	case onPlan:
		return &plan
	}
	return &d.running.Default
}

// Package savedoverrides keeps a policy's overrides in a store, so that they last as long as its usage does.
package savedoverrides

import (
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/overridejson"
	"github.com/tenantlimit/tenantlimit/policy"
)

// saveDelay gathers a run of changes into one save.
const saveDelay = 100 * time.Millisecond

// A Store keeps some bytes, as the file store's journal does.
type Store interface {
	Overrides() []byte
	SetOverrides(data []byte)
}

// A document is what is stored, as JSON: the overrides of each limiter that uses the store, by the limiter's name.
type document map[string][]override

// An override has its tenant and key in base64, since they may hold any bytes.
type override struct {
	Tenant []byte `json:"tenant"`
	Rule   string `json:"rule,omitempty"`
	Key    []byte `json:"key,omitempty"`
	overridejson.Budget
	Concurrency int64     `json:"concurrency,omitempty"`
	ThisNode    bool      `json:"this_node,omitempty"`
	Reason      string    `json:"reason"`
	By          string    `json:"by,omitempty"`
	Until       time.Time `json:"until"`
}

// saving makes each change to a document one step, since limiters may share a store.
var saving sync.Mutex

// A Saver saves one limiter's overrides. It is safe for concurrent use. A nil Saver does nothing.
type Saver struct {
	store    Store
	policies *policy.Set
	name     string
	unsaved  atomic.Bool
}

// Restore adds the overrides that a store has for a limiter's name to those in force.
func Restore(s Store, policies *policy.Set, name string) (*Saver, error) {
	saver := &Saver{store: s, policies: policies, name: name}
	doc, err := saver.load()
	if err != nil {
		return nil, err
	}
	if len(doc[name]) == 0 {
		return saver, nil
	}
	var overrides []policy.Override
	for _, o := range doc[name] {
		budget, err := o.Decode()
		if err != nil {
			return nil, fmt.Errorf("a stored override is damaged: %w", err)
		}
		overrides = append(overrides, policy.Override{
			Tenant: string(o.Tenant), Rule: o.Rule, Key: string(o.Key),
			Budget: budget, Concurrency: o.Concurrency, ThisNode: o.ThisNode,
			Reason: o.Reason, By: o.By, Until: o.Until,
		})
	}
	// Of two for the same budget the later wins, which is the one that this process has set.
	if err := policies.ReplaceOverrides(append(overrides, policies.Overrides()...)); err != nil {
		return nil, fmt.Errorf("a stored override is damaged: %w", err)
	}
	return saver, nil
}

func (s *Saver) load() (document, error) {
	doc := document{}
	data := s.store.Overrides()
	if len(data) == 0 {
		return doc, nil
	}
	if err := json.Unmarshal(data, &doc); err != nil {
		return document{}, fmt.Errorf("the stored overrides are damaged: %w", err)
	}
	return doc, nil
}

// Changed has the overrides saved soon. It returns at once.
func (s *Saver) Changed() {
	if s != nil && !s.unsaved.Swap(true) {
		time.AfterFunc(saveDelay, s.Flush)
	}
}

// Flush saves the overrides now, if they have changed.
func (s *Saver) Flush() {
	if s == nil {
		return
	}
	saving.Lock()
	defer saving.Unlock()
	if !s.unsaved.Swap(false) {
		return
	}
	doc, _ := s.load() // Restore has read it, and only this package has written it since.
	delete(doc, s.name)
	for _, o := range s.policies.Overrides() {
		doc[s.name] = append(doc[s.name], override{
			Tenant: []byte(o.Tenant), Rule: o.Rule, Key: []byte(o.Key),
			Budget: overridejson.Encode(o.Budget), Concurrency: o.Concurrency, ThisNode: o.ThisNode,
			Reason: o.Reason, By: o.By, Until: o.Until,
		})
	}
	data, _ := json.Marshal(doc) // It cannot fail on these types.
	s.store.SetOverrides(data)
}

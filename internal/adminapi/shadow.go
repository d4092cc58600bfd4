package adminapi

import "time"

// Shadow is the reply of the route shadow: whom a shadow budget would have refused on one node.
type Shadow struct {
	Node  string    `json:"node"`
	Since time.Time `json:"since"`
	// Complete says that Unlisted is zero.
	Complete bool `json:"complete"`
	// Unlisted counts the calls, under any rule, that found the list full or whose
	// tenant's id was too long.
	Unlisted   int64         `json:"unlisted"`
	MaxEntries int           `json:"max_entries"`
	Entries    []ShadowEntry `json:"entries"`
	// Warning is set if there are no entries, and what was asked about is not in shadow.
	Warning string `json:"warning,omitempty"`
}

// A ShadowEntry counts one tenant's calls, stream messages and charges that one rule would have refused.
type ShadowEntry struct {
	Who
	Rule  string    `json:"rule"`
	Count int64     `json:"count"`
	Last  time.Time `json:"last"`
}

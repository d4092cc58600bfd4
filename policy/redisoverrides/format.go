package redisoverrides

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/overridejson"
	"github.com/tenantlimit/tenantlimit/policy"
)

// Format 1 is one hash. Under a prefix and the id's own bytes, it has a record for
// each tenant with an override, and a stamp for each tenant's latest change. Every
// write changes the revision. The other fields are a log; see log.lua.
//
// The hash is PREFIX:v1:overrides. It expires an hour after the last override ends, or
// within 367 days if the last write raced with another.
//
// The first release knows only records and the revision. It leaves other fields
// alone, except that it deletes any an hour after its until_ms.
const (
	recordPrefix  = "t:"
	stampPrefix   = "s:"
	revisionField = "revision"
)

// maxReplaced is how many earlier records a stamp names.
const maxReplaced = 4

type record struct {
	overridejson.Budget
	Reason  string `json:"reason"`
	By      string `json:"by"`
	UntilMs int64  `json:"until_ms"`
}

func encode(o policy.Override) string {
	r := record{Budget: overridejson.Encode(o.Budget), Reason: o.Reason, By: o.By, UntilMs: o.Until.UnixMilli()}
	// Marshaling cannot fail on these types.
	value, _ := json.Marshal(r)
	return string(value)
}

func decode(tenant, value string) (policy.Override, error) {
	var r record
	if err := json.Unmarshal([]byte(value), &r); err != nil {
		return policy.Override{}, err
	}
	budget, err := r.Decode()
	if err != nil {
		return policy.Override{}, err
	}
	o := policy.Override{Tenant: tenant, Budget: budget, Reason: r.Reason, By: r.By, Until: time.UnixMilli(r.UntilMs)}
	return o, o.Validate()
}

// A stamp orders one tenant's changes. With no record beside it, it is a tombstone.
type stamp struct {
	// Version is greater for a later change, and 0 if there is no stamp.
	Version int64 `json:"version"`
	// AtMs is when the stamp was made, by Redis's clock.
	AtMs int64 `json:"at_ms"`
	// UntilMs is the latest end of this override and of those that it replaced.
	// After that none can come back into force, so the stamp can go.
	UntilMs int64 `json:"until_ms"`
	// Digest is that of the record. If the record has another, a node that
	// writes no stamps has changed it since.
	Digest string `json:"digest,omitempty"`
	// Replaced has the digests of earlier records, newest first, between spaces.
	Replaced string `json:"replaced,omitempty"`
}

func (s stamp) encode() string {
	if s.Version == 0 {
		return ""
	}
	// Marshaling cannot fail on these types.
	value, _ := json.Marshal(s)
	return string(value)
}

// decodeStamp takes an unreadable stamp for none, so that it gets replaced.
func decodeStamp(value string) stamp {
	var s stamp
	if err := json.Unmarshal([]byte(value), &s); err != nil || s.Version <= 0 {
		return stamp{}
	}
	return s
}

// digests returns those of the record and of the ones that it replaced.
func (s stamp) digests() []string { return strings.Fields(s.Digest + " " + s.Replaced) }

func digest(record string) string {
	if record == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(record))
	return hex.EncodeToString(sum[:8])
}

package memory

import (
	"hash/maphash"
	"strings"
	"sync"

	"github.com/tenantlimit/tenantlimit/internal/index"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// maxLongIDs holds the ids that are remembered to about 9 MB, if each is as long as text.MaxKept.
const maxLongIDs = 4096

// longIDs remembers the bounded forms of long ids, since text.Bound takes several times as long
// over one as the rest of a call does. Each sweep empties it, which makes room for the ids in use.
type longIDs struct {
	known index.Index[longID]
	mu    sync.Mutex
}

type longID struct{ whole, bounded string }

// bound returns text.Bound(id), and never waits.
func (l *longIDs) bound(id string) string {
	if len(id) > text.MaxKept {
		return text.Bound(id)
	}
	hash := maphash.String(nameSeed, id)
	if known := l.known.Load(hash); known != nil && known.whole == id {
		return known.bounded
	}
	bounded := text.Bound(id)
	if l.mu.TryLock() {
		defer l.mu.Unlock()
		if l.known.LenLocked() < maxLongIDs {
			l.known.StoreLocked(hash, &longID{whole: strings.Clone(id), bounded: bounded})
		}
	}
	return bounded
}

func (l *longIDs) clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for hash := range l.known.All() {
		l.known.DeleteLocked(hash)
	}
}

package patterncheck

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// A VerblessLog reports the patterns that miss requests because they lack a verb. It waits for such a
// request, since a pattern with no verb may be meant for a gRPC server that has the same policy.
// The zero value is ready to use, and it is safe for concurrent use.
type VerblessLog struct {
	current atomic.Pointer[checkedClasses]
}

// checkedClasses are the classes of method of one policy that have been looked at.
type checkedClasses struct {
	methods *compiled.Methods
	classes sync.Map
}

// Warn is given the class that a request would have had without its verb. It logs each pattern once for each policy.
func (l *VerblessLog) Warn(logger *slog.Logger, methods *compiled.Methods, class *compiled.Method) {
	checked := l.current.Load()
	for checked == nil || checked.methods != methods {
		l.current.CompareAndSwap(checked, &checkedClasses{methods: methods})
		checked = l.current.Load()
	}
	if _, seen := checked.classes.LoadOrStore(class, true); seen {
		return
	}
	for _, pattern := range methods.Patterns() {
		coversEveryVerb := pattern.Text == "/*"
		if pattern.Method == class && !coversEveryVerb {
			logger.Warn("tenantlimit: a pattern has no verb, so under httplimit.WithVerbs it matches no request; list it once for each verb",
				"pattern", pattern.Text, "example", "/GET"+pattern.Text)
		}
	}
}

package policyfile

import "log/slog"

// An Option configures [Watch] or [Check].
type Option func(*options)

type options struct {
	logger  *slog.Logger
	maxSize int
}

func newOptions(opts []Option) options {
	o := options{maxSize: defaultMaxSize}
	for _, opt := range opts {
		opt(&o)
	}
	return o
}

// WithLogger sets where [Watch] logs reloads, their failures and warnings. The
// default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// WithMaxSize refuses a file of more than so many bytes, which bounds the memory
// that loading takes. The default is 32 MB. A limit above that, or below 1, is an error.
//
// The limit also bounds the number of keys and list items: one for each 8 bytes of the limit, or 100,000 if
// that is more. Loading 32 MB with 1.4 million tenants peaks at 1.8 GB, and 4 million empty ones at 3.3 GB.
// Even 4 MB can take 1.9 GB, if it holds 500,000 plans. Aliases may expand to 100,000 nodes or 50 times the
// file's own, whichever is more, and 10 million at most.
func WithMaxSize(bytes int) Option { return func(o *options) { o.maxSize = bytes } }

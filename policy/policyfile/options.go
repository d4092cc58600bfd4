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
// that is more. Aliases may expand to 100,000 nodes or 50 times the file's own, whichever is more, and 10
// million at most.
//
// Loading takes far more memory than the file's size. With a million tenants in 30 MB, [Watch] peaks at 1.6 GB
// on the first load, and at 3.3 GB on a reload. A denser file takes more for its size: checking 4 million empty
// tenants takes 3.3 GB, and checking 500,000 plans in 4 MB takes 2.5 GB.
func WithMaxSize(bytes int) Option { return func(o *options) { o.maxSize = bytes } }

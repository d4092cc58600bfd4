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
func WithMaxSize(bytes int) Option { return func(o *options) { o.maxSize = bytes } }

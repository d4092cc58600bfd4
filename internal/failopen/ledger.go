package failopen

import (
	"cmp"
	"context"

	"github.com/tenantlimit/tenantlimit/store"
)

// Renew renews or ends leases, which must not change afterwards. A fault is
// counted, and goes no further: a lease lapses by itself.
func (s *Store) Renew(ctx context.Context, group string, leases []store.Lease) {
	if s.Table == nil {
		_ = s.guard(ctx, func(ctx context.Context) error { return s.Ledger.Renew(ctx, group, leases) })
		return
	}
	defer s.ReportPanic()
	if err := s.Ledger.Renew(ctx, group, leases); err != nil {
		_ = s.Report(err)
	}
}

// Grant is the ledger's.
func (s *Store) Grant(ctx context.Context, group string, c store.Counter) error {
	return s.guard(ctx, func(ctx context.Context) error { return s.Ledger.Grant(ctx, group, c) })
}

// Record adds to the ledger's record, if it keeps one.
func (s *Store) Record(served store.Served) {
	if !s.Records() {
		return
	}
	if err := Catch(func() { s.Ledger.Record(served) }); err != nil {
		s.unrecorded.Add(served.Units)
		_ = s.Report(err)
	}
}

// Records reports whether there is a record of usage. The default store keeps none, since it would end with the process.
func (s *Store) Records() bool { return s.Ledger != nil && s.owned == nil }

// guard runs one of the ledger's operations within the timeout, and reports its fault or panic.
func (s *Store) guard(ctx context.Context, op func(context.Context) error) error {
	run := func(ctx context.Context) (err error) {
		panicked := Catch(func() { err = op(ctx) })
		return cmp.Or(panicked, err)
	}
	var err error
	if s.Table != nil || s.timeout == 0 {
		err = run(ctx)
	} else {
		_, err = s.runWithTimeout(ctx, run)
	}
	if err != nil {
		return s.Report(err)
	}
	return nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"text/tabwriter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	plainPolicy = "default: {limit: 100, window: 1s}"

	batchWorkers   = 8
	callsPerWorker = 40
	batchCalls     = batchWorkers * callsPerWorker

	// A person makes at most 10 calls a second, which is half of what the recipe keeps free.
	interactiveCalls    = 20
	interactivePause    = 100 * time.Millisecond
	interactiveDeadline = 250 * time.Millisecond
)

// A batchResult is what became of a batch, and of one person's calls while it ran.
type batchResult struct {
	batch   tally
	handled int64 // how often the handler ran for the batch
	took    time.Duration

	interactive tally
	timedOut    int // interactive calls that passed their deadline
}

type batchComparison struct {
	unpaced, paced, recipe batchResult
}

// compareBatches tries three set-ups at once, each on a server of its own.
func compareBatches(ctx context.Context) (batchComparison, error) {
	unpaced := func() []grpc.DialOption { return nil }
	var c batchComparison
	var errs [3]error
	var running sync.WaitGroup
	running.Go(func() { c.unpaced, errs[0] = tryBatch(ctx, plainPolicy, unpaced) })
	running.Go(func() { c.paced, errs[1] = tryBatch(ctx, plainPolicy, paced) })
	running.Go(func() { c.recipe, errs[2] = tryBatch(ctx, recipePolicy, paced) })
	running.Wait()
	return c, errors.Join(errs[:]...)
}

// tryBatch calls dialOptions once for each credential, so that they never share a Pacer.
func tryBatch(ctx context.Context, policyText string, dialOptions func() []grpc.DialOption) (batchResult, error) {
	var r batchResult
	s, err := startServer(ctx, policyText)
	if err != nil {
		return r, err
	}
	defer s.close()
	job, err := s.dial(claims{Tenant: "acme", Subject: "importer", Batch: true}, dialOptions()...)
	if err != nil {
		return r, err
	}
	defer job.Close()
	person, err := s.dial(claims{Tenant: "acme", Subject: "ann"}, dialOptions()...)
	if err != nil {
		return r, err
	}
	defer person.Close()

	var personErr error
	var browsing sync.WaitGroup
	browsing.Go(func() { r.interactive, r.timedOut, personErr = browse(ctx, person) })

	start := time.Now()
	r.batch, err = sendBatch(ctx, job)
	r.took = time.Since(start)
	browsing.Wait()
	r.handled = s.batchCallsHandled.Load()
	return r, errors.Join(err, personErr)
}

// sendBatch makes each call once, as fast as the client lets it.
func sendBatch(ctx context.Context, job client) (tally, error) {
	results := make(chan error, batchCalls)
	var workers sync.WaitGroup
	for range batchWorkers {
		workers.Go(func() {
			for range callsPerWorker {
				results <- job.call(ctx)
			}
		})
	}
	workers.Wait()
	close(results)

	var calls tally
	for result := range results {
		if err := calls.add(result); err != nil {
			return calls, err
		}
	}
	return calls, nil
}

// browse makes the calls of a person, who will not wait long for an answer.
func browse(ctx context.Context, person client) (calls tally, timedOut int, err error) {
	for range interactiveCalls {
		time.Sleep(interactivePause)
		callCtx, cancel := context.WithTimeout(ctx, interactiveDeadline)
		err := calls.add(person.call(callCtx))
		cancel()
		if status.Code(err) == codes.DeadlineExceeded {
			timedOut++
		} else if err != nil {
			return calls, timedOut, err
		}
	}
	return calls, timedOut, nil
}

func (c batchComparison) print(out io.Writer) {
	fmt.Fprintf(out, "\nA batch of %d calls and a person's %d share one tenant's 100 a second.\n\n", batchCalls, interactiveCalls)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "SET-UP\tBATCH CALLS LOST\tBATCH TOOK\tPERSON'S CALLS FAILED")
	row := func(name string, r batchResult) {
		fmt.Fprintf(table, "%s\t%d of %d\t%.1f s\t%d of %d\n",
			name, r.batch.refused, r.batch.sent, r.took.Seconds(), r.interactive.refused+r.timedOut, r.interactive.sent)
	}
	row("no pacing", c.unpaced)
	row("pace", c.paced)
	row("pace and the recipe", c.recipe)
	table.Flush()
}

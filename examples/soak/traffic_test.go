//go:build soak

package soak

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

func as(ctx context.Context, tenant string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", tenant)
}

// An outcome is a unary call as its client saw it.
type outcome struct {
	span
	refusal tenantlimit.Decision
	// A call that failed open is neither refused nor counted.
	refused, counted bool
}

func (w *recorder) call(n *node, tenant string) (o outcome) {
	ctx, cancel := context.WithTimeout(as(context.Background(), tenant), time.Minute)
	defer cancel()
	var header metadata.MD
	o.start = w.now()
	_, err := n.client.Unary(ctx, new(testpb.Note), grpc.Header(&header))
	o.end, o.counted = w.now(), len(header["x-ratelimit-limit"]) > 0
	o.refusal, o.refused = tenantlimit.FromError(err)
	if !o.refused {
		assert.NoError(w.t, err, tenant)
	}
	w.calls.Add(1)
	return o
}

func startTraffic(ctx context.Context, running *sync.WaitGroup, nodes []*node, w *recorder) {
	start := func(callers int, pause time.Duration, f func(n *node, i int)) {
		for range callers {
			running.Go(func() { every(ctx, pause, func(i int) { f(nodes[i%len(nodes)], i) }) })
		}
	}
	start(4, time.Millisecond, func(n *node, _ int) {
		if o := w.call(n, "flood"); o.counted {
			w.add(&w.flood, o.span)
		} else if !o.refused {
			w.failedOpen(o.span)
		}
	})
	// This sends at most 400 calls in a window that allows 1,000.
	start(1, 5*time.Millisecond, func(n *node, _ int) {
		o := w.call(n, "steady")
		assert.False(w.t, o.refused, "never early: %+v", o.refusal)
	})
	start(1, time.Millisecond, func(n *node, _ int) {
		if o := w.call(n, "patient"); o.refused {
			assert.LessOrEqual(w.t, o.refusal.RetryAfter, window)
			time.Sleep(o.refusal.RetryAfter)
			w.retries.Add(1)
			if retry := w.call(n, "patient"); retry.refused {
				w.add(&w.refusedRetries, span{o.start, retry.end})
			}
		}
	})
	start(1, time.Millisecond, func(n *node, i int) { w.call(n, fmt.Sprint("churn-", i)) })
	start(1, 3*time.Millisecond, func(n *node, i int) { w.call(n, fmt.Sprint("reloaded-", i%3)) })

	// Some of these callers give up while they are being served.
	start(3*inFlightCap, 5*time.Millisecond, func(n *node, i int) {
		ctx, cancel := context.WithTimeout(as(context.Background(), "hog"), time.Duration(1+i%5*20)*time.Millisecond)
		defer cancel()
		stream, err := n.client.Download(ctx, &testpb.Note{Text: "hog"})
		for err == nil {
			_, err = stream.Recv()
		}
	})
	// Some of these callers give up while they are being paced.
	start(3, 5*time.Millisecond, func(n *node, i int) {
		ctx, cancel := context.WithTimeout(as(context.Background(), "uploader"), time.Duration(1+i%4)*time.Second)
		defer cancel()
		stream, err := n.client.Chat(ctx)
		for sent := 0; err == nil && sent < 60; sent++ {
			sentAt := w.now()
			// A failed send shows in the reply's status.
			_ = stream.Send(new(testpb.Note))
			if _, err = stream.Recv(); err == nil {
				w.add(&w.messages, span{sentAt, w.now()})
			}
		}
		assert.NotEqual(w.t, codes.ResourceExhausted, status.Code(err), "paced, not refused")
	})
}

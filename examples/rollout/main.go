// Rollout follows two sections of the guide, on a real server on loopback. It goes from no limits to enforced ones, and then
// sends a batch beside the same tenant's interactive calls, with and without a rule that keeps room for them.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"time"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()

	limits, err := rollOut(ctx)
	if err != nil {
		return fmt.Errorf("roll out limits: %w", err)
	}
	limits.print(out)

	batches, err := compareBatches(ctx)
	if err != nil {
		return fmt.Errorf("send a batch: %w", err)
	}
	batches.print(out)
	return nil
}

package main

import (
	"fmt"
	"strings"

	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
)

// assistant stands in for a language model: what a call costs is known only as it
// answers. Each word is one token.
type assistant struct {
	shopv1.UnimplementedAssistantServer
}

func (assistant) Ask(req *shopv1.AskRequest, stream grpc.ServerStreamingServer[shopv1.AskResponse]) error {
	for word := range strings.FieldsSeq(answer(req.GetText())) {
		// A fault in the store comes with a Decision that allows, and the limiter logs it.
		if d, _ := tenantlimit.Charge(stream.Context(), "tokens", 1); !d.Allowed {
			return d.Err()
		}
		if err := stream.Send(&shopv1.AskResponse{Word: word}); err != nil {
			return err
		}
	}
	return nil
}

func answer(text string) string {
	var prices []string
	for _, p := range find(text) {
		prices = append(prices, fmt.Sprintf("%s for $%d.%02d", p.GetName(), p.GetPriceCents()/100, p.GetPriceCents()%100))
	}
	if len(prices) == 0 {
		return "nothing matches"
	}
	return strings.Join(prices, ", ")
}

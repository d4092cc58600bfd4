package main

import (
	"context"
	"strings"

	"google.golang.org/grpc"

	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
)

var catalog = []*shopv1.Product{
	{Name: "anvil", PriceCents: 12900},
	{Name: "rocket skates", PriceCents: 8450},
	{Name: "rope", PriceCents: 1200},
}

// shop implements three of the services. It knows nothing of tenants or limits.
type shop struct {
	shopv1.UnimplementedSearchServer
	shopv1.UnimplementedReportsServer
	shopv1.UnimplementedStatusServer
}

func (shop) Query(_ context.Context, req *shopv1.QueryRequest) (*shopv1.QueryResponse, error) {
	return &shopv1.QueryResponse{Products: find(req.GetText())}, nil
}

func find(text string) (products []*shopv1.Product) {
	text = strings.ToLower(text)
	for _, p := range catalog {
		if strings.Contains(p.GetName(), text) {
			products = append(products, p)
		}
	}
	return products
}

func (shop) Export(_ *shopv1.ExportRequest, stream grpc.ServerStreamingServer[shopv1.ExportResponse]) error {
	for _, p := range catalog {
		if err := stream.Send(&shopv1.ExportResponse{Product: p}); err != nil {
			return err
		}
	}
	return nil
}

func (shop) Get(context.Context, *shopv1.GetRequest) (*shopv1.GetResponse, error) {
	return &shopv1.GetResponse{Open: true}, nil
}

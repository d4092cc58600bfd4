// Package clients shows two kinds of gRPC client. For a batch, use package pace, which loses no call. For calls that
// are seldom refused, or outside Go, service_config.json has a stock client wait out a refusal.
package clients

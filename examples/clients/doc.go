// Package clients holds a service config with which a stock gRPC client waits out
// a refusal, and tests what such a client does with it.
package clients

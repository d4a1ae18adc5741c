// Package cluster tests the built binary on external NATS: how nodes connect,
// what they do when it fails, and that the promise holds under faults.
package cluster

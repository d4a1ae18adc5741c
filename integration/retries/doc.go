// Package retries tests, on the built binary, that a request with an Idempotency-Key is paid once and its answer kept.
package retries

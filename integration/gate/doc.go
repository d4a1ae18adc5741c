// Package gate tests, on the built binary, what API clients and backends see of
// ordinary requests: the checks, the headers, what is charged, and who is calling.
package gate

// Package ops tests the commands and admin routes through the built binary.
package ops

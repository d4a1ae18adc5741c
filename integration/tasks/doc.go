// Package tasks tests the built binary in front of a backend that has a task API of its own.
package tasks

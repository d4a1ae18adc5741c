//go:build !nextversion

package quota

// Newest is the highest version that this release can follow.
const Newest Version = 2

//go:build !(linux || darwin || freebsd)

package disk

// Measure knows nothing on this system.
func Measure(string) (usage Usage, known bool) { return Usage{}, false }

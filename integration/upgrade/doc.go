// Package upgrade tests upgrades on real processes: from the stores and backups of earlier
// releases to this one, and from this one to a stand-in for the next, one node at a time.
package upgrade

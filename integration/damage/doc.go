// Package damage tests, on real processes, that accounts, keys and jobs' files which cannot
// be read are an error and never an absence, and that the steps which "status" names recover.
package damage

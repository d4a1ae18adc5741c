// Package presets tests every preset on the built binary, in front of a stand-in
// backend that answers in the real backend's shapes.
package presets

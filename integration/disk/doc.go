// Package disk tests a node whose disk is full, whose descriptors run out, or whose files are cut, damaged or deleted.
package disk

//go:build !(linux || darwin || freebsd)

package natsstore

func diskFill(string) Fill { return Fill{} }

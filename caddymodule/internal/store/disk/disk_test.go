package disk

import "testing"

func TestTheLedgerKeeps128MiBOrHalfOfASmallerDisk(t *testing.T) {
	const mebibyte = 1 << 20
	guard := &Guard{device: 1}
	for usage, want := range map[Usage]int64{
		{Used: mebibyte, Free: 1 << 40, device: 1}:          128 * mebibyte,
		{Used: mebibyte, Free: 255 * mebibyte, device: 1}:   128 * mebibyte,
		{Used: mebibyte, Free: 255*mebibyte - 2, device: 1}: 128*mebibyte - 1,
		{Used: mebibyte, Free: 255 * mebibyte, device: 2}:   0, // the ledger is on another disk
	} {
		if got := guard.reserve(usage); got != want {
			t.Errorf("%+v: it keeps %d bytes, want %d", usage, got, want)
		}
	}
}

package quota

import (
	"slices"

	"github.com/fxamacker/cbor/v2"
)

// Outline checks a snapshot as [Reader.DecodeSnapshot] does, and returns all of it but its
// accounts. It decodes those one at a time, so it needs a fraction of the state's memory.
func (r Reader) Outline(data []byte) (*Image, error) {
	image, err := r.decodeBusyAccounts(data)
	if err != nil {
		return nil, err
	}
	if _, err := r.stateOf(image); err != nil {
		return nil, err
	}
	image.Accounts, image.Unswept = nil, 0
	return image, nil
}

// decodeBusyAccounts is decodeImage, but it may leave out the accounts that nothing else in the image names.
// It checks each of those as loading it would.
func (r Reader) decodeBusyAccounts(data []byte) (*Image, error) {
	format, body, err := openSnapshot(data)
	if err != nil || format == positionalFormat {
		return r.decodeImage(data)
	}
	var stored struct {
		Image
		Accounts []cbor.RawMessage `cbor:"17,keyasint"` // in place of the image's
	}
	if err := decode(body, &stored); err != nil {
		return nil, err
	}
	image := new(stored.Image)
	if image.Version > Newest {
		return nil, tooNew(image.Version)
	}
	busy, ids := image.namedAccounts(), make([]AccountID, len(stored.Accounts))
	var a AccountState
	for i, encoded := range stored.Accounts {
		a = AccountState{}
		if err := decode(encoded, &a); err != nil {
			return nil, err
		}
		if !validAccount(&a) {
			return nil, ErrDamaged
		}
		ids[i] = a.ID
		if busy[a.ID] {
			image.Accounts = append(image.Accounts, a)
		}
	}
	slices.Sort(ids)
	if len(slices.Compact(ids)) < len(ids) || image.Unswept > len(ids) {
		return nil, ErrDamaged
	}
	image.Unswept = min(image.Unswept, len(image.Accounts))
	return image, nil
}

// namedAccounts returns the accounts that loading the rest of an image looks for.
func (m *Image) namedAccounts() map[AccountID]bool {
	named := map[AccountID]bool{}
	for i := range m.Tickets {
		named[m.Tickets[i].AccountID] = true
	}
	for i := range m.Purchases {
		named[m.Purchases[i].Account] = true
	}
	for i := range m.EndedJobs {
		named[m.EndedJobs[i].Account] = true
	}
	return named
}

package quota

// Page numbers a part of the directory.
type Page uint16

// Revision rises with every write of a page. It is 0 for a page that was never written.
type Revision uint64

// PageRevision says that a page has been stored at a revision.
type PageRevision struct {
	Page     Page     `cbor:"1,keyasint,omitzero"`
	Revision Revision `cbor:"2,keyasint,omitzero"`
}

// Announce tells every node that pages of the directory have changed. With no pages
// it serves as a barrier: when its author has the result, it has also applied every
// entry that any node had applied before the Announce was sent.
type Announce struct {
	// Pages is how version 1 names the pages. It has no revisions.
	Pages []Page `cbor:"1,keyasint,omitempty"`
	// Stored names the pages with their revisions. The ledger keeps the highest of each.
	Stored []PageRevision `cbor:"2,keyasint,omitempty"`
}

func (c *Announce) apply(s *State, _ *NodeState) Result {
	s.effects.Changed = append(s.effects.Changed, c.Pages...)
	for _, stored := range c.Stored {
		s.effects.Changed = append(s.effects.Changed, stored.Page)
		if stored.Revision > s.pages[stored.Page] {
			s.pages[stored.Page] = stored.Revision
		}
	}
	return Result{Outcome: Done}
}

// Revision is the highest that was announced for a page. A store that shows less has lost a write.
func (s *State) Revision(page Page) Revision { return s.pages[page] }

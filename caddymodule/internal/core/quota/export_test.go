package quota

// How many accounts a sweep visits with an entry, and how much a snapshot copies with one hold of the lock.
const SweptPerEntry, AccountsPerStep, PurchasesPerStep = sweptPerEntry, accountsPerStep, purchasesPerStep

// CommandKinds returns a zero command for each stored number.
func CommandKinds() map[uint8]Command {
	kinds := map[uint8]Command{}
	for number, kind := range commandKinds {
		kinds[number] = kind.example
	}
	return kinds
}

// Since is the version that added a command.
func Since(number uint8) Version { return commandKinds[number].since }

// DecodeEntry reads an entry that this release wrote.
func DecodeEntry(data []byte) (Entry, error) { return Reader{}.DecodeEntry(data) }

// DecodeImage reads a snapshot without asking whether it is a possible state.
func DecodeImage(data []byte) (*Image, error) { return Reader{}.decodeImage(data) }

// YetToBeOffered counts the tickets that a raise to terms goes through.
func (s *State) YetToBeOffered(id AccountID, terms *Terms) int {
	return len(s.find(id).yetToBeOffered(terms))
}

// SettlingLines counts the waiting successes that are looked at when a hold ends.
func (s *State) SettlingLines(id AccountID) int { return len(s.find(id).settling) }

// Later stands for a command with fields that came after version 1, at every depth.
type Later struct {
	Close
	Old   int
	New   int `since:"2"`
	Inner *Later
	List  []Later
}

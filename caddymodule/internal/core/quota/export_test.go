package quota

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

// DecodeImage reads a snapshot without asking whether it is a possible state.
func DecodeImage(data []byte) (*Image, error) { return Reader{}.decodeImage(data) }

// Later stands for a command with fields that came after version 1, at every depth.
type Later struct {
	Close
	Old   int
	New   int `since:"2"`
	Inner *Later
	List  []Later
}

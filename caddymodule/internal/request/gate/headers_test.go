package gate

import "testing"

func TestQuotedKeysThatDifferOnlyInLatin1LettersAreTwoKeys(t *testing.T) {
	first, _ := unquote("\"m\xfcller\"")
	second, _ := unquote("\"m\xf6ller\"")
	if first == second {
		t.Errorf("both are read as %q", first)
	}
}

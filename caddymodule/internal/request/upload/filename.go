package upload

import (
	"mime"
	"regexp"
	"strings"

	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

var (
	// specialName matches a parameter that is . or .., or starts with a Windows drive, also after CHARSET'LANGUAGE'.
	specialName = regexp.MustCompile(`(?i)=\s*"?([^';]*'[^';]*')?(\.\.?\s*("|;|$)|[a-z]:)`)
	// extendedName matches filename*=CHARSET'LANGUAGE'NAME, whose name is percent-encoded.
	extendedName = regexp.MustCompile(`(?i)filename[*0-9]*\*\s*=\s*"?([^';]*)`)
)

// checkPlainName refuses a part whose file name could lead out of a directory.
func checkPlainName(f field) *refusal.Refusal {
	// A header can give the name in several ways, and parsers differ on which one
	// wins. So all of the header from the first file name on has to be harmless.
	at := filenameParameter.FindStringIndex(f.disposition)
	if at == nil {
		return nil
	}
	names := f.disposition[at[0]:]
	_, params, _ := mime.ParseMediaType(f.disposition) // it was checked with the part
	spellings := []string{names, "=" + params["filename"]}
	if extended := extendedName.FindAllStringSubmatch(names, 2); extended != nil {
		if len(extended) > 1 || !asciiCompatible(extended[0][1]) {
			return refusal.New(refusal.InvalidUpload, "%s has an encoded file name that is not accepted. Send one filename*, in UTF-8.", describe(f.name))
		}
		spellings = append(spellings, text{[]byte(names), formEscapes}.String())
	}
	// .NET writes and reads names in the form =?utf-8?B?…?=, as mail does.
	if decoded, err := new(mime.WordDecoder).DecodeHeader(names); err == nil {
		spellings = append(spellings, decoded)
	}
	for _, spelling := range spellings {
		if strings.ContainsAny(spelling, `/\`) || specialName.MatchString(spelling) {
			return refusal.New(refusal.InvalidUpload, `%s has a path for a file name. Send a name that has no / or \ and is not only dots.`, describe(f.name))
		}
	}
	return nil
}

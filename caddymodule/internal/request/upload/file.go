package upload

import (
	"bytes"
	"image"
	"image/jpeg"
	"image/png"
	"io"
	"slices"

	"golang.org/x/image/webp"

	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
	"github.com/scanmeter/scanmeter/caddymodule/internal/request/refusal"
)

// file is the content of one upload.
type file interface {
	Size() int64
	// From reads from an offset on. Outside the file there is nothing to read.
	From(offset int64) io.Reader
}

// plainFile is a file that was sent as it is, with no encoding.
type plainFile []byte

func (f plainFile) Size() int64 { return int64(len(f)) }

func (f plainFile) From(offset int64) io.Reader {
	if offset < 0 || offset > f.Size() {
		offset = f.Size()
	}
	return bytes.NewReader(f[offset:])
}

const unknown Type = ""

// signatureBytes is how much of a file's start is needed to tell its type.
const signatureBytes = 24

// signatures holds the bytes with which each type of file starts; a ? is any
// byte. Besides the types that rules can accept, it has those that clients often
// send instead, so that a refusal can name them.
var signatures = []struct {
	start string
	is    Type
}{
	{"\xff\xd8\xff", JPEG},
	{"\x89PNG\r\n\x1a\n", PNG},
	{"RIFF????WEBP", WebP},
	{"II*\x00", TIFF},
	{"MM\x00*", TIFF},
	{"II+\x00", TIFF},
	{"MM\x00+", TIFF},
	{"GIF87a", "gif"},
	{"GIF89a", "gif"},
	{"BM????\x00\x00\x00\x00", "bmp"},
	{"\x00???ftyphei", "heic"},
	{"\x00???ftypmif1", "heif"},
	{"\x00???ftypavi", "avif"},
	{"\x00\x00\x00\x0cjP  ", "jpeg 2000"},
	{"PK\x03\x04", "zip"},
	{"\x1f\x8b\x08", "gzip"},
}

// typeOf tells a file's type from its first signatureBytes bytes.
func typeOf(content []byte) Type {
	content = content[:min(len(content), signatureBytes)]
	for _, s := range signatures {
		n := 0
		for n < len(s.start) && n < len(content) && (s.start[n] == '?' || s.start[n] == content[n]) {
			n++
		}
		if n == len(s.start) {
			return s.is
		}
	}
	// Some PDF generators write a byte order mark or a blank line first.
	if bytes.HasPrefix(skipLeader(content), []byte("%PDF-")) {
		return PDF
	}
	return unknown
}

// fileChecker applies the rules to each file of one body.
type fileChecker struct {
	rules        Rules
	files, pages int
}

// check applies the rules to one file. subject starts the sentence of a refusal.
func (c *fileChecker) check(subject string, f file) *refusal.Refusal {
	c.files++
	if c.files > MaxFields {
		return tooManyFiles()
	}
	if limit := c.rules.MaxSize; limit > 0 && f.Size() > limit {
		return refusal.New(refusal.TooLarge, "%s is a file of %d bytes; the limit is %s.", subject, f.Size(), words.Count(limit, "byte"))
	}
	var head [signatureBytes]byte
	n, _ := io.ReadFull(f.From(0), head[:]) // a shorter file is judged by what there is
	kind := typeOf(head[:n])
	if accepted := c.rules.Types; len(accepted) > 0 && !slices.Contains(accepted, kind) {
		what := "a file of type " + string(kind)
		if f.Size() == 0 {
			what = "an empty file"
		} else if kind == unknown {
			what = "a file of unknown type"
		}
		return refusal.New(refusal.UnsupportedType, "%s is %s; the accepted types are %s.", subject, what, listTypes(accepted))
	}
	if c.rules.MaxSide > 0 {
		return c.checkSides(subject, kind, f)
	}
	return nil
}

func tooManyFiles() *refusal.Refusal {
	return refusal.New(refusal.InvalidUpload, "The body has more than %d files, which is the limit.", MaxFields)
}

// checkSides reads an image's size from its header, without decoding any pixels.
func (c *fileChecker) checkSides(subject string, kind Type, f file) *refusal.Refusal {
	var size image.Config
	var err error
	switch kind {
	case JPEG:
		size, err = jpeg.DecodeConfig(f.From(0))
	case PNG:
		size, err = png.DecodeConfig(f.From(0))
	case WebP:
		size, err = webp.DecodeConfig(f.From(0))
	case TIFF:
		size, err = largestTIFFPage(f, &c.pages)
	default:
		return nil
	}
	limit := c.rules.MaxSide
	switch {
	case c.pages > MaxPages:
		return refusal.New(refusal.InvalidUpload, "%s takes the body past %d TIFF pages, which is the limit.", subject, MaxPages)
	case err != nil || size.Width <= 0 || size.Height <= 0:
		return refusal.New(refusal.InvalidUpload, "%s is a %s file whose header gives no readable size; the limit is %s a side.", subject, kind, words.Count(limit, "pixel"))
	case max(size.Width, size.Height) > limit:
		return refusal.New(refusal.InvalidUpload, "%s is an image of %d x %d pixels; the limit is %s a side.", subject, size.Width, size.Height, words.Count(limit, "pixel"))
	}
	return nil
}

package verdict

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// coding is an HTTP content coding, in lower case.
type coding string

const identity coding = "identity"

// maxZstdWindow bounds a zstd decoder's memory. It is the largest window that
// HTTP allows a sender to use.
const maxZstdWindow = 8 << 20

var (
	errUnknownCoding  = errors.New("unknown content coding")
	errWindowTooLarge = errors.New("zstd window too large")
)

var decoders = map[coding]func(dst io.Writer, src *bytes.Reader) error{
	"gzip":    decodeGzip,
	"x-gzip":  decodeGzip,
	"deflate": decodeDeflate,
	"zstd":    decodeZstd,
}

// contentCoding returns the body's coding. A list such as "gzip, zstd" is
// returned whole, and so counts as an unknown coding.
func contentCoding(h http.Header) coding {
	name := strings.ToLower(strings.TrimSpace(header(h, "Content-Encoding")))
	if name == "" {
		return identity
	}
	return coding(name)
}

func decompress(dst io.Writer, src []byte, name coding) error {
	decode, ok := decoders[name]
	if !ok {
		return errUnknownCoding
	}
	return decode(dst, bytes.NewReader(src))
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

func decodeGzip(dst io.Writer, src *bytes.Reader) error {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	defer src.Reset(nil) // the pooled reader must not keep the body
	if err := r.Reset(src); err != nil {
		return err
	}
	_, err := r.WriteTo(dst)
	return err
}

func decodeDeflate(dst io.Writer, src *bytes.Reader) error {
	r, err := zlib.NewReader(src)
	if errors.Is(err, zlib.ErrHeader) {
		// HTTP's deflate means zlib, but some servers send the bare stream and clients accept it.
		r = flate.NewReader(src)
		_, err = src.Seek(0, io.SeekStart)
	}
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, r)
	return err
}

// zstdDecoders holds decoders that work in the caller's goroutine and so need no Close.
var zstdDecoders sync.Pool

// zstdSlots is a semaphore that limits the decoders running at once, since each
// may hold maxZstdWindow bytes. They only use the CPU, so more would finish no sooner.
var zstdSlots = make(chan struct{}, 2*runtime.GOMAXPROCS(0))

func decodeZstd(dst io.Writer, src *bytes.Reader) (err error) {
	zstdSlots <- struct{}{}
	defer func() { <-zstdSlots }()
	d, ok := zstdDecoders.Get().(*zstd.Decoder)
	if !ok {
		d, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1),
			zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecodeBuffersBelow(0))
		if err != nil {
			return err
		}
	}
	defer zstdDecoders.Put(d)
	defer src.Reset(nil) // the pooled decoder must not keep the body
	if err := d.Reset(src); err != nil {
		return err
	}
	_, err = d.WriteTo(dst)
	if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return errWindowTooLarge
	}
	return err
}

var weightSyntax = regexp.MustCompile(`^q=[01](\.[0-9]{0,3})?$`)

// AcceptEncoding reduces the values of a client's Accept-Encoding header to the
// codings that a rule can read, so that the backend picks no other. It keeps
// their order and weights, and returns "identity" if none is left.
func AcceptEncoding(clientValues []string) string {
	var seen []coding
	var kept []string
	for _, value := range clientValues {
		for item := range strings.SplitSeq(strings.ToLower(value), ",") {
			text, weight, weighted := strings.Cut(item, ";")
			text, weight = strings.TrimSpace(text), strings.TrimSpace(weight)
			name := coding(text)
			if decoders[name] == nil && name != identity || slices.Contains(seen, name) {
				continue
			}
			seen = append(seen, name)
			switch {
			case !weighted:
				kept = append(kept, text)
			case acceptable(weight):
				kept = append(kept, text+";"+weight)
			}
		}
	}
	if len(kept) == 0 {
		return string(identity)
	}
	return strings.Join(kept, ", ")
}

// acceptable reports whether a weight is well formed and above zero. A coding
// with q=0 is dropped rather than passed on, since many servers ignore weights.
func acceptable(weight string) bool {
	if !weightSyntax.MatchString(weight) {
		return false
	}
	q, err := strconv.ParseFloat(weight[len("q="):], 64)
	return err == nil && q > 0
}

package caddymodule

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSecretFile is the size of the largest file that a placeholder reads. Caddy would cut a larger one there.
const maxSecretFile = 1 << 20

// expand fills in placeholders such as {env.NAME} and {file.PATH}, none of which may be empty.
// It reads files itself: Caddy would call one that it cannot read empty, and keep a byte order mark.
func expand(values ...*string) (err error) {
	var unreadable error
	replacer := caddy.NewReplacer().WithoutFile()
	replacer.Map(func(name string) (any, bool) {
		path, isFile := strings.CutPrefix(name, "file.")
		if !isFile {
			return nil, false
		}
		text, err := readSecretFile(path)
		if err != nil {
			unreadable = fmt.Errorf("{%s}: %w", name, err)
		}
		return text, true
	})
	for _, value := range values {
		*value, err = replacer.ReplaceOrErr(*value, true, false)
		if err != nil || unreadable != nil {
			return cmp.Or(unreadable, err)
		}
	}
	return nil
}

// readSecretFile returns a file's text without the byte order mark and the line ends that editors add.
func readSecretFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	limited := &io.LimitedReader{R: file, N: maxSecretFile + 1}
	text, err := io.ReadAll(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	if limited.N == 0 {
		return "", fmt.Errorf("the file is larger than %d MiB, which is the limit", maxSecretFile>>20)
	}
	return strings.TrimRight(string(text), "\r\n"), err
}

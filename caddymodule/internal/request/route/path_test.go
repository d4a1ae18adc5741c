package route

import "testing"

func TestPlainPath(t *testing.T) {
	for _, path := range []string{"/", "/health", "/a/b/", "/.well-known/x", "/a..b/...", "/caf%C3%A9", "/a%20b", "/a;v=1", "/100%25", "/a%2Eb"} {
		if !PlainPath(path) {
			t.Errorf("%s is not taken for plain", path)
		}
	}
	for _, path := range []string{
		"//a", "/a//b", "/a/./b", "/a/../b", "/a/..", "/a/.", "/a/%2e%2E/b", "/a/.%2e/b", "/a/%252e%252e/b",
		"/a%2fb", "/a%2Fb", "/a%252Fb", `/a\b`, "/a%5Cb", "/a/..;/b", "/a/..%3bx/b", "/a%00.png",
	} {
		if PlainPath(path) {
			t.Errorf("%s is taken for plain", path)
		}
	}
}

func TestLoosePath(t *testing.T) {
	for path, want := range map[string]string{"/": "/", "/a/": "/a", "/a;x/b;y=1": "/a/b", "/a//b/../c": "/a/c", "/a/..;/b": "/b"} {
		if got := LoosePath(path); got != want {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}

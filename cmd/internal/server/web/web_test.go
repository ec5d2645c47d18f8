package web

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func get(path, etag string) *httptest.ResponseRecorder {
	mux, recorder := http.NewServeMux(), httptest.NewRecorder()
	Mount(mux.Handle)
	request := httptest.NewRequest(http.MethodGet, path, nil)
	request.Header.Set("If-None-Match", etag)
	mux.ServeHTTP(recorder, request)
	return recorder
}

func TestEveryFileHasTypePolicyAndValidator(t *testing.T) {
	paths := []string{"/"}
	if err := fs.WalkDir(static, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, "/ui/"+name)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		answer := get(path, "")
		header := answer.Header()
		if answer.Code != http.StatusOK || header.Get("Content-Type") == "" || !strings.HasPrefix(header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: status %d with %v", path, answer.Code, header)
		}
		if again := get(path, header.Get("ETag")); again.Code != http.StatusNotModified {
			t.Errorf("%s: status %d for an unchanged file", path, again.Code)
		}
	}
}

func TestOtherPathsAreNotFound(t *testing.T) {
	for _, path := range []string{"/other", "/ui/static/", "/ui/static/js", "/ui/static/absent.js", "/ui/static/%2e%2e/web.go"} {
		if code := get(path, "").Code; code != http.StatusNotFound {
			t.Errorf("%s: status %d", path, code)
		}
	}
}

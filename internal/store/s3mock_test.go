package store_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
)

// mockS3 opens a store on a server that answers one request at a time.
func mockS3(t *testing.T, profile string, answer http.HandlerFunc) store.Bucket {
	t.Helper()
	config := filepath.Join(t.TempDir(), "config")
	must(t, os.WriteFile(config, []byte("[default]\n"+profile), 0o600))
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": config, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_PROFILE": "", "AWS_REGION": "", "AWS_DEFAULT_REGION": "",
	} {
		t.Setenv(name, value)
	}
	var serial sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		serial.Lock()
		defer serial.Unlock()
		answer(w, r)
	}))
	t.Cleanup(server.Close)
	bucket, err := storeurl.Open(t.Context(), "s3://profiles/prefix?endpoint="+server.URL)
	must(t, err)
	return bucket
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

func TestSignature(t *testing.T) {
	for profile, region := range map[string]string{"region = eu-north-1": "eu-north-1", "": "us-east-1"} {
		bucket := mockS3(t, profile, func(_ http.ResponseWriter, r *http.Request) {
			signature := r.Header.Get("Authorization")
			if !strings.Contains(signature, "/"+region+"/s3/") || strings.Contains(signature, "accept-encoding") || r.Header.Get("Accept-Encoding") != "identity" {
				t.Errorf("%s with the profile %q has the headers %v", r.Method, profile, r.Header)
			}
		})
		must(t, store.Put(t.Context(), bucket, "a", []byte("rows")))
		must(t, bucket.Delete(t.Context(), "a"))
	}
}

func TestCancelledUploadIsAborted(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	aborted := make(chan string, 1)
	bucket := mockS3(t, "", func(w http.ResponseWriter, r *http.Request) {
		switch r.Method {
		case http.MethodPost:
			fmt.Fprint(w, "<InitiateMultipartUploadResult><UploadId>parts</UploadId></InitiateMultipartUploadResult>")
		case http.MethodPut:
			cancel()
		case http.MethodDelete:
			aborted <- r.URL.Query().Get("uploadId")
		}
	})
	wantError(t, store.Put(ctx, bucket, "a", make([]byte, 20<<20)), context.Canceled)
	if len(aborted) == 0 || <-aborted != "parts" {
		t.Error("the parts were left on the server")
	}
}

func TestConditionalWriteLearnsItsOutcome(t *testing.T) {
	const conflict, refusal, success = http.StatusConflict, http.StatusPreconditionFailed, http.StatusOK
	codes := map[int]string{conflict: "ConditionalRequestConflict", refusal: "PreconditionFailed", http.StatusInternalServerError: "InternalError"}
	for name, c := range map[string]struct {
		answers []int
		ours    bool
		want    error
	}{
		"the rival failed":          {[]int{conflict, success}, true, nil},
		"the rival won":             {[]int{conflict, refusal}, false, fs.ErrExist},
		"our first attempt had won": {[]int{http.StatusInternalServerError, refusal}, true, nil},
	} {
		t.Run(name, func(t *testing.T) {
			const writeID = "X-Amz-Meta-Fleetprof-Write"
			holder := "a rival"
			bucket := mockS3(t, "", func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodHead {
					w.Header().Set(writeID, holder)
					return
				}
				if c.ours {
					holder = r.Header.Get(writeID)
				}
				if status := c.answers[0]; status != success {
					refuse(w, status, codes[status])
				}
				c.answers = c.answers[1:]
			})
			wantError(t, bucket.Create(t.Context(), "claim", []byte("mine")), c.want)
		})
	}
}

func TestServerThatIgnoresConditions(t *testing.T) {
	bucket := mockS3(t, "", func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("ETag", `"new"`); r.Method != http.MethodHead {
			t.Errorf("a changed object got a %s", r.Method)
		}
	})
	wantError(t, store.Replace(t.Context(), bucket, "a", `"old"`, text("rows")), store.ErrChanged)
	wantError(t, store.DeleteIfUnchanged(t.Context(), bucket, "a", `"old"`), store.ErrChanged)
}

// testServerHonoursConditions hides a rival's write from the store's own comparison, so that only the server can refuse.
func testServerHonoursConditions(t *testing.T, direct store.Bucket, address string) {
	var rival atomic.Pointer[func()]
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", address
		if r.In.Method != http.MethodHead && r.In.Header.Get("If-Match")+r.In.Header.Get("If-None-Match") != "" {
			if act := rival.Swap(nil); act != nil {
				(*act)()
			}
		}
	}}
	server := httptest.NewServer(proxy)
	defer server.Close()
	ctx := t.Context()
	bucket, err := storeurl.Open(ctx, strings.TrimSuffix(direct.Location(""), "/")+"?endpoint="+server.URL)
	must(t, err)
	overwrite := func() { wantError(t, store.Put(ctx, direct, "a", []byte("rival")), nil) }
	remove := func() { wantError(t, direct.Delete(ctx, "a"), nil) }
	fresh := func(act func()) store.Version {
		must(t, store.Put(ctx, direct, "a", []byte("old")))
		rival.Store(&act)
		return version(t, direct, "a")
	}
	for _, size := range []int{10, 17 << 20} { // The larger goes in parts.
		content := text(strings.Repeat("x", size))
		wantError(t, store.Replace(ctx, bucket, "a", fresh(overwrite), content), store.ErrChanged)
		wantContent(t, direct, "a", "rival")

		wantError(t, store.Replace(ctx, bucket, "a", fresh(remove), content), store.ErrChanged)
		if _, err := direct.Stat(ctx, "a"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%d bytes brought a deleted object back: %v", size, err)
		}

		rival.Store(&overwrite)
		wantError(t, store.Replace(ctx, bucket, "a", "", content), store.ErrChanged)
		must(t, store.Replace(ctx, bucket, "a", version(t, direct, "a"), content))
	}
	wantError(t, store.DeleteIfUnchanged(ctx, bucket, "a", fresh(overwrite)), store.ErrChanged)
	wantContent(t, direct, "a", "rival")
}

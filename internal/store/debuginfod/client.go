// Package debuginfod owns the fetching of files by build ID from debuginfod servers.
package debuginfod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fleetprof/fleetprof/internal/store/cache"
)

// Artifact is what a server is asked for.
type Artifact string

// The artifacts that we use.
const (
	DebugInfo  Artifact = "debuginfo"
	Executable Artifact = "executable"
)

// The defaults of elfutils' client, but for the size, which it does not bound.
const (
	defaultTimeoutSeconds = 90
	defaultMaxBytes       = 16 << 30
	missInterval          = 10 * time.Minute
	// A server that does not answer is left alone this long, so that each build ID does not wait for it in turn.
	restInterval = time.Minute
)

var errMiss = errors.New("the server has no such file")

// Client asks servers in turn, and caches both files and misses. It is safe for concurrent use.
type Client struct {
	servers  []*server
	cache    *cache.Folder
	timeout  time.Duration // Without any progress.
	maxTime  time.Duration
	maxBytes int64
	headers  http.Header
}

type server struct {
	url *url.URL

	mu      sync.Mutex
	failure error
	failed  time.Time
}

// New returns a client, which follows DEBUGINFOD_TIMEOUT, _MAXTIME, _MAXSIZE and _HEADERS_FILE. With no URLs it finds nothing.
func New(urls []string, folder *cache.Folder) (*Client, error) {
	c := &Client{cache: folder, headers: http.Header{"User-Agent": {"fleetprof"}}}
	if len(urls) == 0 {
		return c, nil
	}
	for _, text := range urls {
		if strings.HasPrefix(text, "ima:") { // elfutils' signature policies stand among the URLs.
			continue
		}
		if !strings.Contains(text, "://") {
			text = "http://" + text
		}
		address, err := url.Parse(text)
		if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
			return nil, fmt.Errorf("DEBUGINFOD_URLS: %q is not an http or https URL", text)
		}
		c.servers = append(c.servers, &server{url: address})
	}
	timeout, timeoutErr := setting("DEBUGINFOD_TIMEOUT", defaultTimeoutSeconds)
	maxTime, timeErr := setting("DEBUGINFOD_MAXTIME", int64(24*time.Hour/time.Second))
	maxBytes, sizeErr := setting("DEBUGINFOD_MAXSIZE", defaultMaxBytes)
	c.timeout, c.maxTime, c.maxBytes = time.Duration(timeout)*time.Second, time.Duration(maxTime)*time.Second, maxBytes
	return c, errors.Join(timeoutErr, timeErr, sizeErr, c.readHeaders(os.Getenv("DEBUGINFOD_HEADERS_FILE")))
}

func setting(variable string, usual int64) (int64, error) {
	text := os.Getenv(variable)
	if text == "" {
		return usual, nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%s: %q is not a whole number", variable, text)
	}
	if value <= 0 {
		return usual, nil
	}
	return value, nil
}

func (c *Client) readHeaders(path string) error {
	if path == "" {
		return nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("DEBUGINFOD_HEADERS_FILE: %w", err)
	}
	for line := range strings.Lines(string(text)) {
		if name, value, ok := strings.Cut(line, ":"); ok {
			c.headers.Set(strings.TrimSpace(name), strings.TrimSpace(value))
		}
	}
	return nil
}

// Fetch returns the path of a file in the cache, or "" if no server has it. Only a file that passes check is cached.
func (c *Client) Fetch(ctx context.Context, buildID string, artifact Artifact, check func(path string) error) (string, error) {
	return c.fetch(ctx, string(artifact)+"-"+cache.Sum([]byte(buildID)), []string{"buildid", buildID, string(artifact)}, c.maxBytes, check)
}

// FetchSource is [Client.Fetch] for a source file, by its absolute path when it was compiled.
func (c *Client) FetchSource(ctx context.Context, buildID, file string, maxBytes int64) (string, error) {
	if buildID == "" || strings.Trim(buildID, "0123456789abcdef") != "" {
		return "", nil
	}
	route := []string{"buildid", buildID, "source"}
	for name := range strings.SplitSeq(path.Clean("/" + file)[1:], "/") { // Once it is clean, it cannot lead to another route.
		route = append(route, url.PathEscape(name))
	}
	return c.fetch(ctx, "source-"+cache.Sum([]byte(path.Join(route...))), route, min(maxBytes, c.maxBytes), func(string) error { return nil })
}

func (c *Client) fetch(ctx context.Context, name string, route []string, maxBytes int64, check func(path string) error) (string, error) {
	if len(c.servers) > 0 {
		c.cache.RemoveIfAltered(name, check)
	}
	var failure error
	for _, s := range c.servers {
		miss := "miss-" + cache.Sum([]byte(s.url.String()+name))
		path, err := c.cache.File(ctx, name, func(to *os.File) error {
			if _, missed := c.cache.Lookup(miss); time.Since(missed) < missInterval {
				return errMiss
			}
			err := c.download(ctx, s, s.url.JoinPath(route...), maxBytes, to)
			if errors.Is(err, errMiss) {
				c.cache.Note(miss, "absent")
			} else if err == nil {
				if err = cmp.Or(check(to.Name()), to.Sync()); err == nil {
					c.cache.Seal(name, to.Name())
				}
			}
			return err
		})
		if err == nil {
			return path, nil
		}
		if !errors.Is(err, errMiss) {
			failure = fmt.Errorf("debuginfod server %s: %w", s.url.Redacted(), err)
		}
	}
	return "", failure
}

func (s *server) resting() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.failed) < restInterval {
		return s.failure
	}
	return nil
}

func (s *server) rest(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure, s.failed = cause, time.Now()
}

func (c *Client) download(parent context.Context, s *server, address *url.URL, maxBytes int64, to io.Writer) error {
	if err := s.resting(); err != nil {
		return err
	}
	ctx, stop := context.WithTimeoutCause(parent, c.maxTime, errors.New("the download took longer than DEBUGINFOD_MAXTIME"))
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := time.AfterFunc(c.timeout, func() { cancel(fmt.Errorf("it sent nothing for %s", c.timeout)) })
	defer stalled.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return err
	}
	request.Header = c.headers.Clone()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		if err = errors.Unwrap(err); parent.Err() == nil { // Without the URL, which is of one build ID.
			s.rest(err)
		}
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return errMiss
	} else if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %s", response.Status)
	}
	size := response.ContentLength
	if size <= maxBytes {
		size, err = io.Copy(progress{to, stalled, c.timeout}, io.LimitReader(response.Body, maxBytes+1))
	}
	if size > maxBytes {
		return fmt.Errorf("the file is larger than DEBUGINFOD_MAXSIZE, or than its kind may be: %d bytes", maxBytes)
	}
	return err
}

// progress puts off a timer at each write.
type progress struct {
	io.Writer
	timer *time.Timer
	delay time.Duration
}

func (p progress) Write(data []byte) (int, error) {
	p.timer.Reset(p.delay)
	return p.Writer.Write(data)
}

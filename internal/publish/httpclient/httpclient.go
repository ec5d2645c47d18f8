// Package httpclient owns the client's side of the HTTP routes of 'fleetprof serve'. The agent links it, so it stays small.
package httpclient

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/fleetprof/fleetprof/internal/format/secret"
	"github.com/fleetprof/fleetprof/internal/publish/httpapi"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
)

// Client calls one server.
type Client struct {
	base  string
	token string
	http  *http.Client
}

// New takes an address with or without its scheme. security may be nil.
func New(server, token string, security *tls.Config) (*Client, error) {
	if server = secret.URL(server); !strings.Contains(server, "://") {
		server = "http://" + server
	}
	address, err := url.Parse(server)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("the server's address is not like http://HOST:PORT or https://HOST:PORT")
	}
	if password, given := address.User.Password(); given && secret.Trim(token) == "" {
		token = password
	}
	// A blank token is none, and a server that wants one says so.
	if token, err = secret.Token(secret.Trim(token)); err != nil {
		return nil, fmt.Errorf("the token %w", err)
	}
	address.User = nil
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: security,
		TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: time.Minute, ResponseHeaderTimeout: 10 * time.Minute,
	}
	// A redirect would turn a POST into a GET, whose success would be mistaken for an acknowledgement.
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{strings.TrimRight(address.String(), "/"), token, &http.Client{Transport: transport, CheckRedirect: noRedirects}}, nil
}

// Close frees idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Refusal is an answer other than the one that means success.
type Refusal struct {
	Server string
	Status int
	Text   string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%s answered %d %s: %s", r.Server, r.Status, http.StatusText(r.Status), r.Text)
}

// IsTransient reports whether trying again may help.
func IsTransient(err error) bool {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Status >= http.StatusInternalServerError && refusal.Status != http.StatusNotImplemented ||
			refusal.Status == http.StatusTooManyRequests || refusal.Status == http.StatusRequestTimeout
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, network := errors.AsType[*url.Error](err)
	return network && !untrusted && !errors.Is(err, http.ErrSchemeMismatch)
}

// Call makes one request, and decodes the JSON of its answer into result. With a nil result the answer must be 204.
func (c *Client) Call(ctx context.Context, method, route string, body io.Reader, result any) error {
	return c.call(ctx, method, route, body, http.Header{}, result)
}

// Get returns the answer to a GET, whatever its status. The caller closes its body.
func (c *Client) Get(ctx context.Context, route string) (*http.Response, error) {
	return c.do(ctx, http.MethodGet, route, nil, http.Header{})
}

// GetUnless is [Client.Get] for a caller that has the content with an ETag, if that is not empty. The answer may then be 304.
func (c *Client) GetUnless(ctx context.Context, route, tag string) (*http.Response, error) {
	header := http.Header{}
	if tag != "" {
		header.Set("If-None-Match", tag)
	}
	return c.do(ctx, http.MethodGet, route, nil, header)
}

func (c *Client) do(ctx context.Context, method, route string, body io.Reader, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+route, body)
	if err != nil {
		return nil, err
	}
	request.Header = header
	if c.token != "" {
		header.Set("Authorization", "Bearer "+c.token)
	}
	return c.http.Do(request)
}

func (c *Client) call(ctx context.Context, method, route string, body io.Reader, header http.Header, result any) error {
	response, err := c.do(ctx, method, route, body, header)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch {
	case result == nil && response.StatusCode == http.StatusNoContent:
		return nil
	case result != nil && response.StatusCode == http.StatusOK:
		if err := json.NewDecoder(response.Body).Decode(result); err != nil {
			return fmt.Errorf("%s did not answer as fleetprof does: %w", c.base, err)
		}
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(response.Body, 500))
	return &Refusal{c.base, response.StatusCode, strings.Join(strings.Fields(string(text)), " ")}
}

// Upload sends one symbol file.
func (c *Client) Upload(ctx context.Context, offer bus.Offer, content io.Reader) (added bool, err error) {
	body, feed := io.Pipe()
	compressed := make(chan struct{})
	go func() {
		defer close(compressed)
		encoder, err := zstd.NewWriter(feed, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(bus.ChunkBytes))
		if err == nil {
			_, err = io.Copy(encoder, content)
		}
		if err == nil {
			err = encoder.Close()
		}
		feed.CloseWithError(err)
	}()
	query := url.Values{"build_id": {offer.BuildID}, "kind": {offer.Kind}, "name": {offer.Name}}
	var answer httpapi.Stored
	err = c.call(ctx, http.MethodPost, httpapi.SymbolsRoute+"?"+query.Encode(), body, http.Header{"Content-Encoding": {"zstd"}}, &answer)
	body.Close()
	<-compressed
	return answer.Added, err
}

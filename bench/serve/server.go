//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
)

// server is one serve at its defaults, on a new store.
type server struct {
	*rig.Daemon
	program, url, store string
	client              http.Client
}

func startServer(ctx context.Context, program, scratch string) (*server, error) {
	dir, err := os.MkdirTemp(scratch, filepath.Base(program)+"-")
	if err != nil {
		return nil, err
	}
	s := &server{program: program, store: filepath.Join(dir, "store"), client: http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}}
	if s.Daemon, err = rig.StartDaemon(ctx, dir, program, "serve", "--listen", "127.0.0.1:0", "--store", s.store); err != nil {
		return nil, err
	}
	listening, err := s.Await(ctx, "listening")
	s.url = listening.URL
	return s, err
}

// onBoth measures a server of the first release and one of ours at the same time.
func onBoth[T any](ctx context.Context, contest rig.Contest, measure func(context.Context, *server) (T, error)) (first, ours T, err error) {
	both, ctx := errgroup.WithContext(ctx)
	for result, program := range map[*T]string{&first: contest.First, &ours: contest.Ours} {
		both.Go(func() error {
			s, err := startServer(ctx, program, contest.Scratch)
			if err != nil {
				return err
			}
			defer s.Kill()
			if *result, err = measure(ctx, s); err != nil {
				return fmt.Errorf("%s: %w", program, err)
			}
			return s.Stop()
		})
	}
	err = both.Wait()
	return first, ours, err
}

// request posts a body, or without one gets. It tries again for as long as the server says that it is busy.
func (s *server) request(ctx context.Context, route string, parameters url.Values, body []byte) (answer []byte, err error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	err = rig.Poll(ctx, time.Second, func() (bool, error) {
		request, err := http.NewRequestWithContext(ctx, method, s.url+route+"?"+parameters.Encode(), bytes.NewReader(body))
		if err != nil {
			return false, err
		}
		response, err := s.client.Do(request)
		if err != nil {
			return false, err
		}
		defer response.Body.Close()
		answer, err = io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusTooManyRequests {
			err = fmt.Errorf("%s: %s: %s", route, response.Status, answer)
		}
		return response.StatusCode == http.StatusOK, err
	})
	return answer, err
}

// ask gets one of the web page's routes.
func (s *server) ask(ctx context.Context, route string, parameters url.Values, into any) error {
	answer, err := s.request(ctx, "/ui/api/"+route, parameters, nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

// settle has the server commit what it still holds, and waits until it has been all but idle for a second.
func (s *server) settle(ctx context.Context) error {
	if _, err := rig.Output(ctx, "", s.program, "status", "--server", s.url, "--wait"); err != nil {
		return err
	}
	var before time.Duration
	return rig.Poll(ctx, time.Second, func() (bool, error) {
		usage, err := s.Usage()
		idle := usage.CPU-before < 30*time.Millisecond
		before = usage.CPU
		return idle, err
	})
}

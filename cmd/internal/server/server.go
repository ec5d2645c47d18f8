// Package server owns fleetprof's HTTP server: who may call it, its limits, and
// the routes for batches, symbol files, status and health. Other packages add their routes to it.
package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/fleetprof/fleetprof/internal/format/secret"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
)

// ErrExposed means that the server would be open to the network with no token.
var ErrExposed = errors.New("is not a loopback address, so anyone on the network could read and write; give --write-token and --read-token, or --insecure")

// ErrToken marks a token that cannot be used.
var ErrToken = errors.New("token")

// tokensHeader tells the page which kinds of token the commands that it shows will need.
const tokensHeader = "Fleetprof-Tokens"

// defaultMemoryBytes is that of a worker.
const defaultMemoryBytes = 512 << 20

// Options say where a server listens, and for whom.
type Options struct {
	Listen                string
	ReadToken, WriteToken string
	// Insecure opens the routes that have no token to everyone.
	Insecure bool
	// Certificate and Key name PEM files, and turn TLS on. With ClientAuthority, clients need a certificate too.
	Certificate, Key, ClientAuthority string
	// MaxRequests bounds the requests that write at one time, and likewise those that read.
	MaxRequests int
	// MemoryBytes is what the process is to stay within. The memory for uploads follows from it.
	MemoryBytes int64
	Log         *slog.Logger
}

// Server speaks HTTP/1.1 and HTTP/2, the latter without TLS too, as gRPC clients expect.
type Server struct {
	log         *slog.Logger
	listener    net.Listener
	security    *tls.Config
	mux         *http.ServeMux
	read, write *gate
	uploads     *budget.Budget
}

// Listen binds the address. Add routes, then call [Server.Serve].
func Listen(options Options) (*Server, error) {
	address, err := net.ResolveTCPAddr("tcp", options.Listen)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q; write HOST:PORT: %w", options.Listen, err)
	}
	if options.ReadToken, err = secret.Token(options.ReadToken); err != nil {
		return nil, fmt.Errorf("the read %w %w", ErrToken, err)
	}
	if options.WriteToken, err = secret.Token(options.WriteToken); err != nil {
		return nil, fmt.Errorf("the write %w %w", ErrToken, err)
	}
	loopback := address.IP.IsLoopback()
	if !loopback && !options.Insecure && options.ReadToken == "" && options.WriteToken == "" {
		return nil, fmt.Errorf("%s %w", options.Listen, ErrExposed)
	}
	s := &Server{log: options.Log, mux: http.NewServeMux(), uploads: budget.New(cmp.Or(options.MemoryBytes, defaultMemoryBytes))}
	s.read = newGate("read", options.ReadToken, loopback, options)
	s.write = newGate("write", options.WriteToken, loopback, options)
	if s.security, err = serverTLS(options); err != nil {
		return nil, err
	}
	if s.listener, err = net.ListenTCP("tcp", address); err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return s, nil
}

func serverTLS(options Options) (*tls.Config, error) {
	if options.Certificate == "" && options.Key == "" && options.ClientAuthority == "" {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(options.Certificate, options.Key)
	if err != nil {
		return nil, fmt.Errorf("certificate %q with key %q: %w", options.Certificate, options.Key, err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}}
	if options.ClientAuthority != "" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = bus.Authorities(options.ClientAuthority)
	}
	return config, err
}

// URL returns the address that the server has bound.
func (s *Server) URL() string {
	if s.security != nil {
		return "https://" + s.listener.Addr().String()
	}
	return "http://" + s.listener.Addr().String()
}

// HandleRead adds a route that needs the read token. pattern is as for [http.ServeMux].
func (s *Server) HandleRead(pattern string, handler http.Handler) {
	s.mux.Handle(pattern, s.read.guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, g := range []*gate{s.read, s.write} {
			if g.digest != nil {
				w.Header().Add(tokensHeader, g.kind)
			}
		}
		handler.ServeHTTP(w, r)
	})))
}

// HandleWrite adds a route that needs the write token. The handler must bound the size of
// the body, and charge the request's context for the memory that decoding it takes.
func (s *Server) HandleWrite(pattern string, handler http.Handler) {
	s.mux.Handle(pattern, s.write.guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, refund := s.uploads.Open(r.Context())
		defer refund()
		handler.ServeHTTP(w, r.WithContext(ctx))
	})))
}

// Close frees the address of a server that was never started.
func (s *Server) Close() { _ = s.listener.Close() }

// Serve answers until ctx ends, and then lets the requests under way finish.
func (s *Server) Serve(ctx context.Context) error {
	const finishWithin = 10 * time.Second
	server := &http.Server{
		Handler: http.NewCrossOriginProtection().Handler(s.mux), TLSConfig: s.security, Protocols: new(http.Protocols),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, WriteTimeout: 30 * time.Minute, MaxHeaderBytes: 64 << 10,
		// A stream cannot be cut off while its whole connection takes no bytes, so that connection is closed.
		HTTP2:    &http.HTTP2Config{WriteByteTimeout: bodySilence},
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	failed := make(chan error, 1)
	go func() {
		if s.security != nil {
			failed <- server.ServeTLS(s.listener, "", "")
		} else {
			failed <- server.Serve(s.listener)
		}
	}()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	finishing, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishWithin)
	defer cancel()
	if server.Shutdown(finishing) != nil {
		return server.Close()
	}
	return nil
}

// Package target owns the flags that say how to reach a fleet: its NATS or its server, with credentials and TLS.
// The agent links it, so it stays small.
package target

import (
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/internal/publish"
	"github.com/fleetprof/fleetprof/internal/publish/httpclient"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
)

type tlsFlags struct{ authority, certificate, key string }

func (f *tlsFlags) register(cmd *cobra.Command, prefix, whom string) {
	cmd.Flags().StringVar(&f.authority, prefix+"-ca", "", "PEM `FILE` of the authority that signed the certificate of "+whom)
	cmd.Flags().StringVar(&f.certificate, prefix+"-cert", "", "PEM `FILE` of a client certificate to show "+whom)
	cmd.Flags().StringVar(&f.key, prefix+"-key", "", "PEM `FILE` of the key for --"+prefix+"-cert")
}

// NATS is --nats and the flags that go with it.
type NATS struct {
	URL         string
	credentials string
	tls         tlsFlags
}

// Register adds the flags to a command.
func (f *NATS) Register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.URL, "nats", "", "`URL` of NATS, as nats://USER:PASSWORD@HOST:4222; several are separated by commas")
	cmd.Flags().StringVar(&f.credentials, "nats-creds", "", "NATS credentials `FILE`")
	f.tls.register(cmd, "nats", "NATS")
}

// Connect connects to NATS.
func (f *NATS) Connect() (*nats.Conn, error) {
	security, err := bus.ClientTLS(f.tls.authority, f.tls.certificate, f.tls.key)
	if err != nil {
		return nil, err
	}
	return bus.Connect(f.URL, f.credentials, security)
}

// Server is --server and the flags that go with it.
type Server struct {
	URL   string
	token string
	tls   tlsFlags
}

// Register adds the flags to a command.
func (f *Server) Register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.URL, "server", "", "`URL` of 'fleetprof serve'")
	cmd.Flags().StringVar(&f.token, "token", "", "the server's `TOKEN`; FLEETPROF_TOKEN keeps it out of the process list")
	f.tls.register(cmd, "server", "the server")
}

// Client returns a client for the server.
func (f *Server) Client() (*httpclient.Client, error) {
	security, err := bus.ClientTLS(f.tls.authority, f.tls.certificate, f.tls.key)
	if err != nil {
		return nil, err
	}
	return httpclient.New(f.URL, f.token, security)
}

// Either is for commands that publish, to NATS or to a server.
type Either struct {
	NATS   NATS
	Server Server
}

// Register adds the flags to a command.
func (f *Either) Register(cmd *cobra.Command) {
	f.NATS.Register(cmd)
	f.Server.Register(cmd)
}

// PublisherOptions returns the part of the options that the flags give.
func (f *Either) PublisherOptions() (publish.Options, error) {
	if (f.NATS.URL == "") == (f.Server.URL == "") {
		return publish.Options{}, command.Usagef("give either --nats URL or --server URL")
	}
	files := f.Server.tls
	if f.NATS.URL != "" {
		files = f.NATS.tls
	}
	security, err := bus.ClientTLS(files.authority, files.certificate, files.key)
	return publish.Options{
		NATS: f.NATS.URL, Credentials: f.NATS.credentials, Server: f.Server.URL, Token: f.Server.token, TLS: security,
	}, err
}

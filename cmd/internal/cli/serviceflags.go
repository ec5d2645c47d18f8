package cli

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/local"
	"github.com/fleetprof/fleetprof/cmd/internal/server"
)

// serviceFlags are what serve and worker share.
type serviceFlags struct {
	queue   queueFlags
	streams streamFlags
	worker  workerFlags
	symbols symbolFlags
	logs    command.LogFlags
	http    server.Options
	token   string
}

func (f *serviceFlags) register(cmd *cobra.Command, flush time.Duration) {
	f.queue.register(cmd)
	f.queue.nats.Register(cmd)
	f.streams.register(cmd)
	f.worker.register(cmd, flush)
	f.symbols.register(cmd)
	f.logs.Register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.http.ReadToken, "read-token", "", "`TOKEN` for reading over HTTP; FLEETPROF_READ_TOKEN keeps it out of the process list")
	flags.BoolVar(&f.http.Insecure, "insecure", false, "open what has no token to everyone who can reach --listen")
	flags.StringVar(&f.http.Certificate, "tls-cert", "", "PEM `FILE` of the certificate with which to serve HTTPS")
	flags.StringVar(&f.http.Key, "tls-key", "", "PEM `FILE` of the key for --tls-cert")
	flags.StringVar(&f.http.ClientAuthority, "tls-client-ca", "", "PEM `FILE` of the authority whose certificates clients must show")
}

// options checks the flags. It leaves the server to [serviceFlags.listen].
func (f *serviceFlags) options(cmd *cobra.Command) (local.ServiceOptions, error) {
	streams, badStreams := f.streams.settings()
	log, badLogs := f.logs.Logger(cmd)
	worker, badWorker := f.worker.options()
	options := local.ServiceOptions{Queue: f.queue.options(cmd), Streams: streams, Worker: worker, Symbols: f.symbols.options(), Log: log}
	return options, cmp.Or(badStreams, badLogs, badWorker)
}

func (f *serviceFlags) listen(log *slog.Logger) (*server.Server, error) {
	options := f.http
	options.ReadToken, options.WriteToken, options.Log = cmp.Or(options.ReadToken, f.token), cmp.Or(options.WriteToken, f.token), log
	options.MemoryBytes = int64(f.worker.memory)
	listening, err := server.Listen(options)
	if errors.Is(err, server.ErrToken) {
		return nil, command.Usagef("%v", err)
	}
	if errors.Is(err, server.ErrExposed) {
		return nil, command.Usagef("--listen %v", err)
	}
	return listening, err
}

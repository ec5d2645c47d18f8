package cli

import (
	"context"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/server"
	"github.com/fleetprof/fleetprof/cmd/internal/server/queryapi"
	"github.com/fleetprof/fleetprof/cmd/internal/server/receive"
	"github.com/fleetprof/fleetprof/cmd/internal/server/web"
)

// localFlush lets someone at a terminal see what they have just sent.
const localFlush = 3 * time.Second

func serveCommand() *cobra.Command {
	var flags serviceFlags
	queryMemory := command.Size(query.DefaultMaxBytes)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Take profiles over HTTP, and serve queries and the web page",
		Long: `Takes profiles over HTTP, and serves queries and the web page.

Without --nats it also embeds NATS and a worker, which is all that one machine
needs. With --nats it only hands batches on, and of the worker's flags
only --memory counts: it bounds what uploads may take.

It listens on loopback. Another address needs a token, or --insecure.`,
		Example: `  fleetprof serve
  FLEETPROF_WRITE_TOKEN=... FLEETPROF_READ_TOKEN=... fleetprof serve --listen :4040 --flush 5m --retain 90d`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if flags.http.Listen == "" || flags.http.MaxRequests < 1 {
				return command.Usagef("--listen needs an address, and --max-requests a number above 0")
			}
			return flags.withService(cmd, func(ctx context.Context, s *service) error {
				mountRoutes(s.server, s.backend, s.log)
				queryapi.Mount(s.server.HandleRead, &query.Engine{Store: s.backend.Store, MaxBytes: int64(queryMemory)})
				return s.run(ctx, s.queue.hosted())
			})
		},
	}
	flags.register(cmd, localFlush)
	cmd.Flags().StringVar(&flags.http.Listen, "listen", "127.0.0.1:4040", "`ADDRESS` to listen on")
	cmd.Flags().StringVar(&flags.http.WriteToken, "write-token", "", "`TOKEN` for sending profiles and symbols; FLEETPROF_WRITE_TOKEN keeps it out of the process list")
	cmd.Flags().StringVar(&flags.token, "token", "", "one `TOKEN` for both reading and writing")
	cmd.Flags().IntVar(&flags.http.MaxRequests, "max-requests", server.DefaultMaxRequests, "`N` requests that write at once, and as many that read; others queue")
	cmd.Flags().Var(&queryMemory, "query-memory", "refuse a query that needs more than this; four run at once")
	return cmd
}

// mountRoutes adds all that serve answers, apart from queries, health and metrics.
func mountRoutes(s *server.Server, backend *server.Backend, log *slog.Logger) {
	s.MountAPI(backend)
	web.Mount(s.HandleRead)
	receive.Register(s.HandleWrite, receive.Config{Publish: backend.Publish, Log: log})
}

package cli

import (
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/annotate/source"
	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/local"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/server"
	"github.com/fleetprof/fleetprof/cmd/internal/server/queryapi"
	"github.com/fleetprof/fleetprof/cmd/internal/server/receive"
	"github.com/fleetprof/fleetprof/cmd/internal/server/web"
)

// Without --flush, steady traffic makes few files, and a lone upload is still soon in the store for other programs to read.
const steadyFlush, loneFlush = 5 * time.Minute, 3 * time.Second

func serveCommand() *cobra.Command {
	var flags serviceFlags
	var sourceFolders sourceFlag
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
  FLEETPROF_WRITE_TOKEN=... FLEETPROF_READ_TOKEN=... fleetprof serve --listen :4040 --retain 90d`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if flags.http.Listen == "" || flags.http.MaxRequests < 1 {
				return command.Usagef("--listen needs an address, and --max-requests a number above 0")
			}
			options, err := flags.options(cmd)
			if err != nil {
				return err
			}
			if !cmd.Flags().Changed("flush") {
				options.Worker.FlushWhenQuiet = loneFlush
			}
			// Beside workers, a server leaves it to them to say how many shards and replicas there are.
			options.CreateStreams = cmd.Flags().Changed("shards") || cmd.Flags().Changed("replicas")
			sources, err := source.NewFinder(sourceFolders, options.Symbols)
			if err != nil {
				return err
			}
			defer sources.Close()
			if options.Server, err = flags.listen(options.Log); err != nil {
				return err
			}
			defer options.Server.Close()
			return local.WithService(cmd.Context(), options, func(s *local.Service) error {
				mountRoutes(options.Server, s.Backend, options.Log)
				engine := &query.Engine{Store: s.Backend.Store, MaxBytes: int64(queryMemory), Cache: query.NewCache(int64(queryMemory))}
				queryapi.Mount(s.Backend.WithUncommitted(options.Server.HandleRead), engine).MountAnnotate(s.Backend.Symbolizer, sources)
				queryapi.MountCreate(options.Server.HandleRead, engine, s.Backend.Symbolizer)
				return s.Run(cmd.Context(), s.Hosted())
			})
		},
	}
	flags.register(cmd, steadyFlush)
	sourceFolders.register(cmd)
	cmd.Flag("flush").Usage += "; unless it is given, also 3s after a lone upload"
	cmd.Flags().StringVar(&flags.http.Listen, "listen", "127.0.0.1:4040", "`ADDRESS` to listen on")
	cmd.Flags().StringVar(&flags.http.WriteToken, "write-token", "", "`TOKEN` for sending profiles and symbols; FLEETPROF_WRITE_TOKEN keeps it out of the process list")
	cmd.Flags().StringVar(&flags.token, "token", "", "one `TOKEN` for both reading and writing")
	cmd.Flags().IntVar(&flags.http.MaxRequests, "max-requests", server.DefaultMaxRequests, "`N` requests that write at once, and as many that read; others queue")
	cmd.Flags().Var(&queryMemory, "query-memory", "refuse a query that needs more than this; four run at once, and a quarter as much caches results")
	return cmd
}

// mountRoutes adds all that serve answers, apart from queries, health and metrics.
func mountRoutes(s *server.Server, backend *server.Backend, log *slog.Logger) {
	s.MountAPI(backend)
	web.Mount(s.HandleRead)
	receive.Register(s.HandleWrite, receive.Config{Publish: backend.Publish, Log: log})
}

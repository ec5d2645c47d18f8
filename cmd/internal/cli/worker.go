package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/local"
)

func workerCommand() *cobra.Command {
	var flags serviceFlags
	lease, inboxSize := command.Duration(10*time.Second), command.Size(2<<30)
	cmd := &cobra.Command{
		Use:   "worker --nats URL",
		Short: "Count the batches in NATS into the store, as one of any number of workers",
		Long: `Counts the batches in NATS into the store, each sample exactly once. Workers share
the shards and the periodic jobs among themselves; any may be killed at any moment.
On SIGTERM a worker commits what it has.

The first worker creates the streams, so only its --shards, --replicas,
--queue-size, --inbox-size and --lease count.`,
		Example: `  fleetprof worker --nats nats://nats-1,nats://nats-2,nats://nats-3 --replicas 3 --shards 8 --store s3://profiles`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case flags.queue.nats.URL == "":
				return command.Usagef("give --nats URL; for one machine, 'fleetprof serve' needs none")
			case time.Duration(lease) < time.Second || inboxSize < minQueueBytes:
				return command.Usagef("--lease must be at least 1s, and --inbox-size at least 2MiB")
			}
			options, err := flags.options(cmd)
			if err != nil {
				return err
			}
			options.CreateStreams = true
			options.Worker.Lease, options.Worker.InboxBytes = time.Duration(lease), int64(inboxSize)
			if flags.http.Listen != "" {
				if options.Server, err = flags.listen(options.Log); err != nil {
					return err
				}
				defer options.Server.Close()
			}
			return local.WithService(cmd.Context(), options, func(s *local.Service) error {
				return s.Run(cmd.Context(), true)
			})
		},
	}
	flags.register(cmd, 5*time.Minute)
	cmd.Flags().StringVar(&flags.http.Listen, "listen", "", "`ADDRESS` on which to serve /metrics, /healthz, /readyz and /debug/pprof/ (default: none)")
	cmd.Flags().Var(&lease, "lease", "`DURATION` after which the shards of a silent worker move")
	cmd.Flags().Var(&inboxSize, "inbox-size", "`SIZE` of the stream for uploads, at least twice the largest compressed binary")
	return cmd
}

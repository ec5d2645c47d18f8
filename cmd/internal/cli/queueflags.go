package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/local"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
)

// queueFlags name a store and its NATS, which is the embedded one unless --nats is registered and given.
type queueFlags struct {
	store string
	state string
	nats  target.NATS
}

func (f *queueFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.store, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	cmd.Flags().StringVar(&f.state, "state", "", "`FOLDER` for the embedded queue of an S3 store (default ~/.local/state/fleetprof)")
}

func (f *queueFlags) options(cmd *cobra.Command) local.QueueOptions {
	options := local.QueueOptions{Store: f.store, State: f.state, Command: cmd.Name()}
	options.Waiting = func(holder, location string) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Waiting for %s, which is using the store %s.\n", holder, location)
	}
	if f.nats.URL != "" {
		options.Dial = f.nats.Connect
	}
	return options
}

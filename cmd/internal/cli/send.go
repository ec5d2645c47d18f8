package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/delivery"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

// firstContact is how long send looks for a fleet that it has not yet heard from, unless --timeout is given.
const firstContact = 30 * time.Second

type sendFlags struct {
	captures inputFlags
	target   target.Either
	timeout  time.Duration
	noUpload bool
}

func sendCommand() *cobra.Command {
	var flags sendFlags
	cmd := &cobra.Command{
		Use:   "send INPUT... (--nats URL | --server URL)",
		Short: "Send captures to a fleet",
		Long: `Uploads the binaries that the store lacks, then the samples, and exits 0 once every
batch is acknowledged. It waits out outages and a full queue. The same input with
the same labels counts once, so it is safe to repeat.

` + inputHelp,
		Example: `  fleetprof send perf.data --server http://localhost:4040 --label service=api
  perf record -e cpu-clock -o - --call-graph dwarf ./program | fleetprof send - --nats nats://nats:4222`,
		Args: cobra.MinimumNArgs(1),
		RunE: flags.run,
	}
	flags.captures.register(cmd)
	flags.captures.registerLabels(cmd)
	flags.target.Register(cmd)
	flags.timeout = time.Hour
	cmd.Flags().Var((*command.Duration)(&flags.timeout), "timeout", "give up when nothing is acknowledged for this `DURATION`; if not given, 30s until the first answer")
	cmd.Flags().BoolVar(&flags.noUpload, "no-upload", false, "upload no binaries, as when the build adds them with 'symbols add'")
	return cmd
}

func (f *sendFlags) run(cmd *cobra.Command, args []string) error {
	options, err := f.target.PublisherOptions()
	if err != nil {
		return err
	}
	options.Patience, options.Waiting = f.timeout, terminal.SayWaiting(cmd.ErrOrStderr())
	if !cmd.Flags().Changed("timeout") {
		options.FirstPatience = firstContact
	}
	publisher, err := ingest.NewPublisher(options)
	if err != nil {
		return err
	}
	defer publisher.Close()
	in, err := f.captures.open(cmd, args, nil)
	if err != nil {
		return err
	}
	defer in.Close()

	ctx := cmd.Context()
	files := uploader{in: in, publisher: publisher, off: f.noUpload}
	sender := delivery.Sender{Publisher: publisher, Supply: files.supply}
	err = delivery.Pump(ctx, in.each, func(batches <-chan *batch.Batch) error {
		for b := range batches {
			if err := sender.Send(ctx, b); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted; sending the same input again completes it")
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(in.stderr, "Sent %s from %s, and %s that the store lacked.\n",
		terminal.Counted(in.samples, "sample"), terminal.Counted(int64(in.read), "input"), terminal.Counted(int64(files.uploaded), "symbol file"))
	if len(files.notFound) > 0 {
		fmt.Fprintln(in.stderr, "\nNot found on this host. If the store lacks them too, pass them with --symbols:")
		terminal.PrintList(in.stderr, "", files.notFound)
	}
	terminal.PrintGuesses(in.stderr, in.guesses)
	return in.failure()
}

// uploader sends the files of this host that a fleet lacks.
type uploader struct {
	in        *inputs
	publisher *ingest.Publisher
	off       bool

	uploaded int
	notFound []string
}

func (u *uploader) supply(ctx context.Context, binary *batch.Binary) (waitFor bool, err error) {
	if u.off {
		return false, nil
	}
	sources, err := u.in.symbolizer.Sources(ctx, binary.BuildId, binary.Path)
	if errors.Is(err, symbolize.ErrNotFound) {
		if binary.Origin == batch.Origin_ORIGIN_FILE {
			u.notFound = append(u.notFound, fmt.Sprintf("%s (build ID %s)", terminal.ShortName(binary.Path), binary.BuildId))
		}
		return false, nil
	}
	if err != nil {
		return false, err
	}
	files := make([]ingest.SymbolFile, len(sources))
	for i, s := range sources {
		files[i] = ingest.SymbolFile{BuildID: s.BuildID, Name: s.Name, Open: s.Open, Kind: string(s.Kind), Content: uint8(s.Content), Detail: s.Detail, Hash: s.Hash}
	}
	sent, err := u.publisher.Upload(ctx, binary.BuildId, files...)
	if errors.Is(err, ingest.ErrRefused) { // That costs names, never samples.
		fmt.Fprintf(u.in.stderr, "warning: %s was not uploaded: %s\n", terminal.ShortName(binary.Path), safetext.Printable(err.Error()))
		return false, nil
	}
	u.uploaded += sent
	return sent > 0, err
}

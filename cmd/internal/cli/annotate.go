package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/annotate"
	"github.com/fleetprof/fleetprof/cmd/internal/annotate/source"
	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/server/queryapi"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/symbolize"
)

// sourceFlag is the folders that source text may come from.
type sourceFlag []string

func (f *sourceFlag) register(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar((*[]string)(f), "source", nil, "`FOLDER` of source files to show beside samples, searched at any depth (repeats)")
}

type annotateFlags struct {
	store, output string
	server        target.Server
	memory        command.Size
	symbols       symbolFlags
	sources       sourceFlag
}

func annotateCommand() *cobra.Command {
	flags := annotateFlags{memory: query.DefaultMaxBytes}
	cmd := &cobra.Command{
		Use:   "annotate FUNCTION",
		Short: "Show a function's samples by source line and by instruction",
		Long: `Shows the samples of one function by source line and by instruction, its inlined copies included.

FUNCTION is a name as 'fleetprof query' prints it. Each build, and each function of that name, is listed by itself.
The code comes from the binaries in the store. The text comes from --source, or from debuginfod if DEBUGINFOD_URLS is set.`,
		Example: `  fleetprof annotate crc32 --source ~/src/gateway
  fleetprof annotate 'shop::Cart::total' --select service=api,arch=arm64 --from now-1h --server http://127.0.0.1:4040`,
		Args: cobra.ExactArgs(1),
		RunE: flags.run,
	}
	cmd.Flags().StringVar(&flags.store, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	flags.server.Register(cmd)
	flags.symbols.register(cmd)
	flags.sources.register(cmd)
	cmd.Flags().StringVarP(&flags.output, "output", "o", "-", "`FILE` to write, or - for standard output")
	cmd.Flags().Var(&flags.memory, "memory", "refuse a selection that needs more than this")
	for _, parameter := range annotate.Parameters() {
		cmd.Flags().String(parameter.Name, parameter.Default, parameter.Usage)
	}
	return cmd
}

func (f *annotateFlags) run(cmd *cobra.Command, args []string) error {
	if strings.TrimSpace(args[0]) == "" {
		return command.Usagef("give the name of a function, as 'fleetprof query' prints it")
	}
	values := url.Values{"function": args}
	for _, parameter := range annotate.Parameters() {
		if flag := cmd.Flag(parameter.Name); flag.Changed {
			values.Set(flag.Name, flag.Value.String())
		}
	}
	request, err := annotate.Parse(values, time.Now())
	if err != nil {
		return blameFlag(err)
	}
	sources, err := source.NewFinder(f.sources, f.symbols.options())
	if err != nil {
		return err
	}
	defer sources.Close()
	var annotation *annotate.Annotation
	if f.server.URL != "" {
		annotation, err = f.askServer(cmd, values)
	} else {
		annotation, err = f.readStore(cmd, request)
	}
	if err != nil {
		return err
	}
	annotation.AddSource(cmd.Context(), sources, request.Context)
	if request.JSON {
		return writeResult(cmd, f.output, annotation.WriteJSON)
	}
	return writeResult(cmd, f.output, annotation.WriteText)
}

func (f *annotateFlags) readStore(cmd *cobra.Command, request *annotate.Request) (_ *annotate.Annotation, err error) {
	options := f.symbols.options()
	if options.Store, err = query.OpenStore(cmd.Context(), f.store); err != nil {
		return nil, err
	}
	noteUncommitted(cmd, options.Store)
	symbolizer, err := symbolize.New(options)
	if err != nil {
		return nil, err
	}
	defer symbolizer.Close()
	annotator := annotate.Annotator{Engine: &query.Engine{Store: options.Store, MaxBytes: int64(f.memory)}, Symbolizer: symbolizer}
	return archive.Restarting(func() (*annotate.Annotation, error) { return annotator.Annotate(cmd.Context(), request) })
}

func (f *annotateFlags) askServer(cmd *cobra.Command, values url.Values) (*annotate.Annotation, error) {
	if cmd.Flags().Changed("symbols") {
		return nil, command.Usagef("--symbols does not reach a server; send it the files with 'fleetprof symbols add --server'")
	}
	server, err := f.server.Client()
	if err != nil {
		return nil, err
	}
	defer server.Close()
	values.Set("format", "json")
	response, err := server.Get(cmd.Context(), queryapi.AnnotateRoute+"?"+values.Encode())
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || response.Header.Get("Content-Type") != "application/json" {
		return nil, queryRefusal(response)
	}
	var annotation annotate.Annotation
	if err := json.NewDecoder(response.Body).Decode(&annotation); err != nil {
		return nil, fmt.Errorf("reading the answer of %s: %w", response.Request.URL.Host, err)
	}
	return &annotation, nil
}

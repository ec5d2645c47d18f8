package cli

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/query"
	"github.com/fleetprof/fleetprof/cmd/internal/server/queryapi"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/cmd/internal/terminal"
	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/regression"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
)

type regressionFlags struct {
	store, format, failOver string
	server                  target.Server
	memory                  command.Size
}

func regressionsCommand() *cobra.Command {
	flags := regressionFlags{memory: query.DefaultMaxBytes}
	cmd := &cobra.Command{
		Use:   "regressions",
		Short: "Find the functions whose cost stepped up",
		Long: `Looks through each service for functions whose share of it stepped up and stayed there, over time or
between the values of a label. With no times it covers everything. It names the innermost function that
explains a step, with the size in points of the service's total and its 95% interval.

More traffic, daily cycles, passing spikes, other hosts, and renamed or inlined functions raise no alarm.`,
		Example: `  fleetprof regressions --from now-2d
  fleetprof regressions --select service=api --by release --fail-over 1
  fleetprof regressions --server http://localhost:4040 --from now-1h --by track --base stable --format json`,
		Args: cobra.NoArgs,
		RunE: flags.run,
	}
	cmd.Flags().StringVar(&flags.store, "store", "fleetprof-data", "`FOLDER` or s3:// URL of the store")
	flags.server.Register(cmd)
	cmd.Flags().StringVar(&flags.format, "format", "table", "`FORMAT` of the result: table or json")
	cmd.Flags().StringVar(&flags.failOver, "fail-over", "", "exit with status 1 if a function grew by more than this `PERCENT` of its service")
	cmd.Flags().Var(&flags.memory, "memory", "hold at most this much of counts at once")
	for _, parameter := range query.RegressionParameters() {
		cmd.Flags().String(parameter.Name, parameter.Default, parameter.Usage)
	}
	return cmd
}

func (f *regressionFlags) run(cmd *cobra.Command, _ []string) error {
	if f.format = strings.ToLower(f.format); f.format != "table" && f.format != "json" {
		return command.Usagef("--format: %.40q is not one of table, json", f.format)
	}
	limit, err := f.limit(cmd)
	if err != nil {
		return err
	}
	report, err := f.search(cmd)
	if err != nil {
		return err
	}
	for _, note := range report.Notes {
		fmt.Fprintln(cmd.ErrOrStderr(), safetext.Printable(note))
	}
	if f.format == "json" {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report.Findings)
	} else {
		err = terminal.WriteRegressions(cmd.OutOrStdout(), report.Findings)
	}
	if err == nil && len(report.Findings) > 0 && report.Findings[0].Change > limit {
		worst := report.Findings[0]
		return fmt.Errorf("%.200q grew by %.2f points of the service %.80q, which is more than --fail-over %v", worst.Function, worst.Change, worst.Service, limit)
	}
	return err
}

// limit reads --fail-over. An empty one, as from a variable that is not set, must not open the gate.
func (f *regressionFlags) limit(cmd *cobra.Command) (float64, error) {
	if !cmd.Flag("fail-over").Changed {
		return math.Inf(1), nil
	}
	limit, err := strconv.ParseFloat(strings.TrimSuffix(strings.TrimSpace(f.failOver), "%"), 64)
	if err != nil || math.IsNaN(limit) || limit < 0 || limit > 100 {
		return 0, command.Usagef("--fail-over: %.40q is not a percentage from 0 to 100, such as 0.5", f.failOver)
	}
	return limit, nil
}

func (f *regressionFlags) search(cmd *cobra.Command) (*regression.Report, error) {
	values := url.Values{}
	for _, parameter := range query.RegressionParameters() {
		if flag := cmd.Flag(parameter.Name); flag.Changed {
			values.Set(flag.Name, flag.Value.String())
		}
	}
	q, err := query.ParseRegressions(values, time.Now())
	if err != nil {
		return nil, blameFlag(err)
	}
	if f.server.URL != "" {
		return f.askServer(cmd, values)
	}
	bucket, err := query.OpenStore(cmd.Context(), f.store)
	if err != nil {
		return nil, err
	}
	noteUncommitted(cmd, bucket)
	engine := query.Engine{Store: bucket, MaxBytes: int64(f.memory)}
	return archive.Restarting(func() (*regression.Report, error) { return engine.Regressions(cmd.Context(), q) })
}

func (f *regressionFlags) askServer(cmd *cobra.Command, values url.Values) (*regression.Report, error) {
	server, err := f.server.Client()
	if err != nil {
		return nil, err
	}
	defer server.Close()
	response, err := server.Get(cmd.Context(), queryapi.RegressionSearchRoute+"?"+values.Encode())
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, queryRefusal(response)
	}
	report := new(regression.Report)
	if err := json.NewDecoder(response.Body).Decode(report); err != nil || report.Findings == nil {
		return nil, fmt.Errorf("%s did not answer with a list of regressions; check that --server names 'fleetprof serve', and no sign-in page", response.Request.URL.Host)
	}
	return report, nil
}

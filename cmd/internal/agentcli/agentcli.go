// Package agentcli owns the agent's command line. It is apart from cli so that cmd/fleetprof-agent can link it alone.
package agentcli

import (
	"context"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/cmd/internal/target"
	"github.com/fleetprof/fleetprof/ingest/agent"
)

// SamplingFlags are the flags that agent and record share.
type SamplingFlags struct {
	sampling agent.Sampling
	stack    command.Size
	labels   []string
}

// Register adds the flags to a command, with its defaults.
func (f *SamplingFlags) Register(cmd *cobra.Command, frequency int, stack command.Size) {
	flags, s := cmd.Flags(), &f.sampling
	f.stack = stack
	flags.IntVarP(&s.Frequency, "frequency", "F", frequency, "`N` samples a second on each busy CPU")
	flags.Var(&f.stack, "stack-bytes", "`SIZE` of the stack that a sample looks at, up to 60KiB; deeper stacks may be cut")
	flags.StringArrayVarP(&s.Events, "event", "e", nil, "`EVENT` to sample beside CPU time, as perf spells it: cycles, page-faults, r20c4, cpu/event=0xc4/pp (repeats)")
	flags.Uint64Var(&s.Period, "period", 0, "sample each --event every `N` times that it happens, not by --frequency")
	flags.BoolVarP(&s.Branches, "branches", "b", false, "add branch stacks to the hardware events, or to cycles; needs LBR or BRBE, or AMD's BRS, where they go on its own event, by --period")
	flags.BoolVar(&s.OffCPU, "off-cpu", false, "add the event off-cpu: the time that threads sleep or wait for a CPU, by stack")
	flags.StringArrayVar(&f.labels, "label", nil, "`KEY=VALUE` to put on every sample; service and host set those columns (repeats)")
	flags.StringArrayVar(&s.ServiceFrom, "service-from", nil, "`LIST` of what may name a process's service, of which the first that does counts: env (OTEL_SERVICE_NAME or OTEL_RESOURCE_ATTRIBUTES), container, unit, process (default: process)")
	flags.StringArrayVar(&s.EnvLabels, "env-label", nil, "environment variable of each process to put on its samples, as `NAME` or LABEL=NAME (repeats)")
	flags.StringArrayVar(&s.PodLabels, "pod-label", nil, "Kubernetes label of each pod to put on its samples, as `NAME` or LABEL=NAME (repeats)")
	flags.BoolVar(&s.Threads, "threads", false, "add the label thread: the thread's name, with each run of digits as N")
	flags.BoolVar(&s.NoRuntimes, "no-runtimes", false, "do not read the frames of Python, Java and JavaScript from their processes' memory")
	flags.BoolVar(&s.KeepStackBytes, "keep-stack-bytes", false, "do not scrub registers and stacks; for debugging, since they may hold secrets")
}

// Sampling returns what the flags ask for.
func (f *SamplingFlags) Sampling() (s agent.Sampling, err error) {
	s = f.sampling
	if s.Labels, err = command.ParseLabels(f.labels); err != nil {
		return s, err
	}
	// A zero that was typed is out of range, not a wish for the default.
	s.StackBytes = int(min(max(f.stack, 1), 1<<30))
	if s.Frequency == 0 {
		s.Frequency = -1
	}
	if err := s.Check(); err != nil {
		return s, command.Usagef("%w", err)
	}
	return s, nil
}

type agentFlags struct {
	sampling  SamplingFlags
	target    target.Either
	logs      command.LogFlags
	options   agent.Options
	spoolSize command.Size
	duration  time.Duration
}

// Command returns the agent as a command of some name, which users call by typing invocation.
func Command(name, invocation string) *cobra.Command {
	f := agentFlags{spoolSize: 256 << 20}
	cmd := &cobra.Command{
		Use:   name + " (--nats URL | --server URL)",
		Short: "Sample this host, continuously",
		Long: `Samples the whole host, a cgroup or a process through perf_event_open, and sends
scrubbed stacks to a fleet, with each binary that the fleet lacks. Through an outage
it keeps them in a bounded folder.

The whole host or a cgroup takes root or CAP_PERFMON; your own process takes neither.
Every flag can also come from FLEETPROF_<FLAG>.`,
		Example: "  sudo " + invocation + " --server http://localhost:4040 --label zone=eu-1\n" +
			"  sudo " + invocation + " --nats nats://nats:4222 --cgroup system.slice/nginx.service\n" +
			"  " + invocation + " --server http://localhost:4040 --pid 1234 --frequency 99 --duration 1m",
		Args: cobra.NoArgs,
		RunE: f.run,
	}
	f.sampling.Register(cmd, 19, 16<<10)
	f.target.Register(cmd)
	f.logs.Register(cmd)
	flags, o := cmd.Flags(), &f.options
	flags.IntVarP(&o.PID, "pid", "p", 0, "sample only the process `PID` and its descendants, until they exit")
	flags.StringVar(&o.Cgroup, "cgroup", "", "sample only the cgroup `PATH` and those below it, such as system.slice/nginx.service")
	flags.Var((*command.Duration)(&f.duration), "duration", "stop after this `DURATION` (default: when told to)")
	o.Flush = 10 * time.Second
	flags.Var((*command.Duration)(&o.Flush), "flush", "make a batch every `DURATION`")
	flags.StringVar(&o.Spool, "spool", defaultSpool(), "`FOLDER` for what is not yet acknowledged; each agent needs its own")
	flags.Var(&f.spoolSize, "spool-size", "`SIZE` of the spool; when it is full, the oldest samples are dropped and counted")
	flags.BoolVar(&o.NoUpload, "no-upload", false, "upload no binaries, as when the build adds them with 'symbols add'")
	return cmd
}

func defaultSpool() string {
	state := os.Getenv("XDG_STATE_HOME")
	switch home, err := os.UserHomeDir(); {
	case os.Getenv("STATE_DIRECTORY") != "": // systemd sets it.
		return filepath.Join(filepath.SplitList(os.Getenv("STATE_DIRECTORY"))[0], "spool")
	case state != "":
	case os.Geteuid() == 0 || err != nil:
		state = "/var/lib"
	default:
		state = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(state, "fleetprof", "spool")
}

func (f *agentFlags) run(cmd *cobra.Command, _ []string) (err error) {
	options := f.options
	if options.Publisher, err = f.target.PublisherOptions(); err != nil {
		return err
	}
	if options.Sampling, err = f.sampling.Sampling(); err != nil {
		return err
	}
	if options.Logger, err = f.logs.Logger(cmd); err != nil {
		return err
	}
	options.SpoolBytes = max(int64(f.spoolSize), 1)
	switch err := options.Check(); {
	case err != nil:
		return command.Usagef("%w", err)
	case f.duration < 0 || options.Flush == 0:
		return command.Usagef("--duration and --flush must be above 0")
	// A script whose variable came up empty must not get the whole host instead.
	case cmd.Flags().Changed("pid") && options.PID == 0, cmd.Flags().Changed("cgroup") && options.Cgroup == "":
		return command.Usagef("--pid needs a process ID, and --cgroup a path; for the whole host, give neither")
	}
	ctx := cmd.Context()
	if f.duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.duration)
		defer cancel()
	}
	keepSmall()
	if !options.OffCPU { // Its looks at sleepers must not fall in with their timers.
		relaxTimers()
	}
	WakePromptly(options.Sampling)
	return agent.Run(ctx, options)
}

// keepSmall tunes the runtime for a process that is mostly asleep. More threads would only spin in search of work.
func keepSmall() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1 + runtime.NumCPU()/64)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
}

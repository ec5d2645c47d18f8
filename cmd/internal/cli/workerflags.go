package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/command"
	"github.com/fleetprof/fleetprof/internal/archive/selector"
	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/stages"
)

// Below these a queue could not hold two of the largest batches, and a worker not even its code.
const (
	minQueueBytes  = 2 << 20
	minMemoryBytes = 64 << 20
)

// streamFlags say how the streams are created.
type streamFlags struct {
	shards, replicas int
	queueSize        command.Size
}

func (f *streamFlags) register(cmd *cobra.Command) {
	f.queueSize = ledger.DefaultQueueBytes
	cmd.Flags().IntVar(&f.shards, "shards", 0, "number `N` of shards, which bounds how many workers are busy (default: the store's, or 1)")
	cmd.Flags().IntVar(&f.replicas, "replicas", 1, "`N` copies of each new stream; 3 on a NATS cluster")
	cmd.Flags().Var(&f.queueSize, "queue-size", "`SIZE` of each shard's new stream; when it is full, producers wait")
}

func (f *streamFlags) settings() (ledger.Settings, error) {
	var err error
	switch {
	case f.shards < 0 || f.shards > bus.Slots:
		err = command.Usagef("--shards must be from 1 to %d", bus.Slots)
	case f.replicas < 1 || f.replicas > 5:
		err = command.Usagef("--replicas must be from 1 to 5")
	case f.queueSize < minQueueBytes:
		err = command.Usagef("--queue-size must be at least 2MiB")
	}
	return ledger.Settings{Shards: f.shards, Replicas: f.replicas, QueueBytes: int64(f.queueSize)}, err
}

// workerFlags are those of a lasting worker, alone or inside serve.
type workerFlags struct {
	flush, parkFor           command.Duration
	memory                   command.Size
	afdoAt, afdoSelect       string
	afdoWindow               command.Duration
	retain, retainMinutes    command.Duration
	retainHourly, retainCode command.Duration
	retainSize               command.Size
}

func (f *workerFlags) register(cmd *cobra.Command, flush time.Duration) {
	f.flush, f.parkFor, f.memory, f.afdoWindow = command.Duration(flush), command.Duration(10*time.Minute), 512<<20, command.Duration(7*24*time.Hour)
	flags := cmd.Flags()
	flags.Var(&f.flush, "flush", "commit a batch within this `DURATION`")
	flags.Var(&f.memory, "memory", "commit early to stay within this `SIZE` of memory, apart from indexing binaries")
	flags.Var(&f.parkFor, "park-for", "`DURATION` for which a batch waits for a binary that is being uploaded")
	flags.StringVar(&f.afdoAt, "afdo-at", "02:00", "`HH:MM` in UTC at which to make the AutoFDO profiles, or off")
	flags.Var(&f.afdoWindow, "afdo-window", "`DURATION` of samples in each night's profiles")
	flags.StringVar(&f.afdoSelect, "afdo-select", "", "`SELECTOR` for the samples in those profiles, such as {service=\"api\"}")
	flags.Var(&f.retain, "retain", "delete dates older than this `DURATION`, such as 90d (default: keep all)")
	flags.Var(&f.retainSize, "retain-size", "delete the oldest dates until the rest fit in this `SIZE` (default: keep all)")
	flags.Var(&f.retainMinutes, "retain-minutes", "delete from samples/ the hours older than this `DURATION`, such as 6h; hourly/ still has their minutes (default: keep all)")
	flags.Var(&f.retainHourly, "retain-hourly", "delete from hourly/ the dates older than this `DURATION`; daily/ still has them, by the hour (default: keep all)")
	flags.Var(&f.retainCode, "retain-code", "delete from code/ the hours older than this `DURATION`; code_hourly/ still has them (default: keep all)")
}

func (f *workerFlags) options() (options stages.WorkerOptions, err error) {
	jobs := &stages.Jobs{
		AutoFDO: !strings.EqualFold(f.afdoAt, "off"), AutoFDOWindow: time.Duration(f.afdoWindow), AutoFDOSelect: f.afdoSelect,
		RetainFor: time.Duration(f.retain), RetainBytes: int64(f.retainSize), RetainMinutesFor: time.Duration(f.retainMinutes),
		RetainHourlyFor: time.Duration(f.retainHourly), RetainCodeFor: time.Duration(f.retainCode),
	}
	if jobs.AutoFDO {
		if jobs.AutoFDOAt, err = parseTimeOfDay(f.afdoAt); err != nil {
			return options, command.Usagef("--afdo-at %q is not a time of day such as 02:00, or off", f.afdoAt)
		}
	}
	switch _, selection := selector.Parse(f.afdoSelect); {
	case selection != nil:
		err = command.Usagef("--afdo-select: %v", selection)
	case f.flush == 0 || f.parkFor == 0 || f.afdoWindow == 0:
		err = command.Usagef("--flush, --park-for and --afdo-window must be above 0")
	case f.memory < minMemoryBytes:
		err = command.Usagef("--memory must be at least 64MiB")
	case f.retainSize != 0 && f.retainSize < 1<<10: // A bare number is more likely meant as gigabytes than as bytes.
		err = command.Usagef("--retain-size needs a unit, as in %dGiB", f.retainSize)
	}
	return stages.WorkerOptions{Flush: time.Duration(f.flush), ParkFor: time.Duration(f.parkFor), MemoryBytes: int64(f.memory), Jobs: jobs}, err
}

func parseTimeOfDay(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if strings.Count(text, ":") == 1 {
		text += ":00"
	}
	at, err := time.Parse(time.TimeOnly, text)
	return at.Sub(at.Truncate(24 * time.Hour)), err
}

package stages

import (
	"time"

	"github.com/fleetprof/fleetprof/stages/internal/jobs"
)

// Jobs configure the periodic work, which the workers of a fleet share. With the zero value they publish a pprof
// for each hour, roll up each closed hour and day, and repair names when symbols come late.
type Jobs struct {
	// AutoFDO turns the nightly profiles on. They are made AutoFDOAt after midnight UTC.
	AutoFDO   bool
	AutoFDOAt time.Duration
	// AutoFDOWindow is how far back a night's samples reach. The default is 7 days.
	AutoFDOWindow time.Duration
	// AutoFDOSelect, such as {service="api"}, chooses the samples.
	AutoFDOSelect string

	// Retention deletes whole dates: those older than RetainFor, then the oldest until
	// the dated files fit in RetainBytes. Zero keeps everything.
	RetainFor   time.Duration
	RetainBytes int64
	// RetainMinutesFor, if set, leaves older hours of the samples table only in its roll-ups. The hourly one still has their minutes.
	RetainMinutesFor time.Duration
	// RetainHourlyFor, if set, deletes older dates from the hourly table, once the daily one holds them.
	RetainHourlyFor time.Duration
	// RetainCodeFor, if set, leaves older hours of the code table only in its roll-up.
	RetainCodeFor time.Duration
}

// jobRunner returns what runs the jobs on this worker. A job may hold a quarter of the memory, beside the shards.
func (w *Worker) jobRunner() *jobs.Runner {
	return &jobs.Runner{
		Settings: jobs.Settings(*w.options.Jobs), Bucket: w.bucket, Ledger: w.ledger, Symbolizer: w.options.Symbolizer,
		Flush: w.options.Flush, MemoryBytes: w.options.MemoryBytes / 4, Log: w.log, Now: w.now,
		Ran: func(job, result string) { w.metrics.jobs.WithLabelValues(job, result).Inc() },
	}
}

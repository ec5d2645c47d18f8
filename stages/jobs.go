package stages

import (
	"time"

	"github.com/fleetprof/fleetprof/stages/internal/jobs"
)

// Jobs configure the periodic work, which one worker of a fleet does at a time. With the zero
// value it publishes a pprof for each hour, rolls up each finished day, and repairs names when symbols come late.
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
	// RetainMinutesFor, if set, leaves older dates only in the daily table.
	RetainMinutesFor time.Duration
}

// jobRunner returns what runs the jobs on this worker. A job may hold a quarter of the memory, beside the shards.
func (w *Worker) jobRunner() *jobs.Runner {
	return &jobs.Runner{
		Settings: jobs.Settings(*w.options.Jobs), Bucket: w.bucket, Ledger: w.ledger, Symbolizer: w.options.Symbolizer,
		Flush: w.options.Flush, MemoryBytes: w.options.MemoryBytes / 4, Log: w.log, Now: time.Now,
		Ran: func(job, result string) { w.metrics.jobs.WithLabelValues(job, result).Inc() },
	}
}

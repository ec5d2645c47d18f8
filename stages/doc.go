// Package stages owns the worker. A [Processor] unwinds, names and counts one batch.
// A [Worker] feeds it from NATS, commits the counts to a store exactly once, and runs the periodic jobs.
package stages

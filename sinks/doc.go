// Package sinks owns the output formats. Each takes Arrow records of the
// tables, whether a worker has just made them or a query has read them back.
package sinks

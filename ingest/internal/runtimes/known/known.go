// Package known lists the runtimes whose frames the agent reads.
package known

import (
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/cpython"
	"github.com/fleetprof/fleetprof/ingest/internal/runtimes/hotspot"
	v8 "github.com/fleetprof/fleetprof/ingest/internal/runtimes/v8"
)

// Runtimes returns one of each. What a runtime shares among its processes must be safe for concurrent use.
func Runtimes() []runtimes.Runtime {
	return []runtimes.Runtime{
		// One line for each.
		hotspot.Runtime{},
		v8.Runtime{},
		cpython.Runtime{},
	}
}

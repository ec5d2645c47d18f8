package symbolize

import (
	"strings"

	"github.com/fleetprof/fleetprof/symbolize/internal/names"
)

// Demangle returns a C++ or Rust linkage name as [Frame.Function] spells it. Any other name stays as it is.
func Demangle(name string) string { return strings.ToValidUTF8(names.Demangle(name), "\uFFFD") }

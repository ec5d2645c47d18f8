package track

import (
	"path"
	"regexp"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Program is what one exec started. The children that a process forks share it.
type Program struct {
	// Executable is the main executable, or nil while none has been mapped.
	Executable *Binary
	// Environment holds the variables that were asked for, once they have been read.
	Environment map[string]string
}

var libraryName = regexp.MustCompile(`\.(so(\.[0-9][\w.-]*)?|node|oat|odex|vdex|dex|art|jar|apk|dll|dump)$|_jit_`)

// mapped takes the first file that is no library for the executable. An exec maps that
// before all others, and in a list of a running process's mappings it precedes the libraries as a rule.
func (p *Program) mapped(b *Binary) {
	if p.Executable == nil && b.Origin == batch.Origin_ORIGIN_FILE && path.IsAbs(b.Path) && !libraryName.MatchString(path.Base(b.Path)) {
		p.Executable = b
	}
}

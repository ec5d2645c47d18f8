// Package clean owns the repair of outside text, so that a batch can carry it.
package clean

import (
	"strings"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// Text returns s as valid UTF-8 of at most [batch.MaxLabelBytes].
func Text(s string) string {
	s = strings.ToValidUTF8(s, "\uFFFD")
	if len(s) > batch.MaxLabelBytes {
		s = strings.ToValidUTF8(s[:batch.MaxLabelBytes], "")
	}
	return s
}

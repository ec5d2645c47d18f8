package symbolize

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/elfimage/buildid"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// recordedIDDigits is the room that perf has for a build ID. It pads shorter ones with zeros and cuts longer ones.
const recordedIDDigits = 40

// parseID returns a build ID in lower case, or an error if it is none.
func parseID(text string) (string, error) {
	id, err := hex.DecodeString(text)
	if err != nil || len(id) == 0 || len(id) > batch.MaxBuildIDBytes {
		return "", fmt.Errorf("%.60q is not a build ID: want 1 to %d bytes in hexadecimal", text, batch.MaxBuildIDBytes)
	}
	return strings.ToLower(text), nil
}

// asRecorded returns what perf makes of a build ID.
func asRecorded(id string) string {
	if len(id) >= recordedIDDigits {
		return id[:recordedIDDigits]
	}
	return id + strings.Repeat("0", recordedIDDigits-len(id))
}

// matchesID reports whether a file's own ID is the one that was asked for.
func matchesID(wanted, own string) bool {
	return own != "" && (wanted == own || wanted == asRecorded(own) || isLayoutOf(wanted, own))
}

// isLayoutOf reports whether own is one of the layouts by BOLT that share an ID.
func isLayoutOf(shared, own string) bool {
	return buildid.IsLayout(own) && !buildid.IsLayout(shared) && asRecorded(shared) == asRecorded(own)
}

// spellings returns the IDs that a recorded one may stand for, itself first.
func spellings(id string) []string {
	all := []string{id}
	if len(id) != recordedIDDigits {
		return all
	}
	shortest := (len(strings.TrimRight(id, "0")) + 1) &^ 1
	for _, digits := range []int{32, 16, shortest} { // MD5 or a UUID; a 64-bit hash; any other.
		if digits >= max(shortest, 2) && !slices.Contains(all, id[:digits]) {
			all = append(all, id[:digits])
		}
	}
	return all
}

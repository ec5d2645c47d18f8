package terminal

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/maintain"
	"github.com/fleetprof/fleetprof/internal/autofdo/nightly"
	"github.com/fleetprof/fleetprof/internal/store"
)

// PrintRepeat says that an input had been counted before, wholly or in part.
func PrintRepeat(w io.Writer, wholly bool, repaired maintain.Repaired) {
	if wholly {
		fmt.Fprintln(w, "\nThis input was already counted, so no total has changed.")
	} else {
		fmt.Fprintln(w, "\nPart of this input was already counted, and was not counted again.")
	}
	if repaired.Samples > 0 {
		fmt.Fprintf(w, "Repaired the names of %s with the symbols now at hand.\n", Counted(repaired.Samples, "sample"))
	}
	if repaired.StillCut > 0 {
		fmt.Fprintf(w, "Cut stacks stay cut (%s), since stack words are not stored. Run into a new --store to unwind them.\n", Counted(repaired.StillCut, "sample"))
	}
}

// PrintOutputs says where the results of a run are. pprofs are keys in the bucket.
func PrintOutputs(w io.Writer, bucket store.Bucket, pprofs []string, profiles []nightly.Result) {
	var afdo, skipped []string
	slices.SortStableFunc(profiles, func(a, b nightly.Result) int { return cmp.Compare(b.Samples, a.Samples) })
	for _, profile := range profiles {
		if profile.Key != "" {
			afdo = append(afdo, bucket.Location(profile.Key))
		} else {
			skipped = append(skipped, fmt.Sprintf("none for %s (%s): %s", Clipped(profile.Binary), profile.Arch, profile.Reason))
		}
	}
	for i, key := range pprofs {
		pprofs[i] = bucket.Location(key)
	}
	fmt.Fprintln(w, "\nOutputs:")
	PrintList(w, "Parquet", []string{bucket.Location(string(archive.Samples)), bucket.Location(string(archive.Code))})
	PrintList(w, "pprof", pprofs)
	PrintList(w, "AutoFDO", append(afdo, skipped[:min(len(skipped), adviceShown)]...))
}

package nightly

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/store"
)

// assignPlaces returns each program's ARCH/BINARY. A program keeps the place where it has been published.
// The first of a name gets the plain name, and later ones a suffix from the build with which they appeared.
func assignPlaces(programs []*derive.Program, published []*Manifest) []string {
	type claim struct {
		program int
		place   string
		fit     float64
	}
	var claims []claim
	reserved := map[string]bool{}
	for _, manifest := range published {
		place := strings.TrimPrefix(manifest.stem, Latest)
		reserved[place] = true
		for i, program := range programs {
			if fit := fit(program, manifest); fit >= derive.SameProgram {
				claims = append(claims, claim{i, place, fit})
			}
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(b.fit, a.fit) })

	places := make([]string, len(programs))
	taken := map[string]bool{}
	for _, c := range claims {
		if places[c.program] == "" && !taken[c.place] {
			places[c.program], taken[c.place] = c.place, true
		}
	}
	for i, program := range programs {
		if places[i] != "" {
			continue
		}
		place := cmp.Or(program.Arch, "unknown") + "/" + store.EscapeName(program.Name)
		if reserved[place] {
			sum := sha256.Sum256([]byte(program.Builds[0].BuildID))
			place = fmt.Sprintf("%s~%x", place, sum[:4])
		}
		places[i], reserved[place] = place, true
	}
	return places
}

// fit says how surely a manifest is about a program.
func fit(program *derive.Program, manifest *Manifest) float64 {
	// JSON has turned any bytes that are not UTF-8 into U+FFFD.
	if string([]rune(program.Name)) != manifest.Binary || program.Arch != manifest.Arch {
		return 0
	}
	for _, known := range manifest.Builds {
		if known.LeftOut == "" && slices.ContainsFunc(program.Builds, func(b *derive.Build) bool { return b.BuildID == known.BuildID }) {
			return 1 + program.Fingerprint.Similarity(manifest.Fingerprint)
		}
	}
	if len(program.Fingerprint) == 0 || len(manifest.Fingerprint) == 0 {
		return derive.SameProgram
	}
	return program.Fingerprint.Similarity(manifest.Fingerprint)
}

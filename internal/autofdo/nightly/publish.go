package nightly

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// A profile with under a tenth of the published one's samples looks like an outage.
// If that lasts for a week, the program has simply become less busy.
const (
	outageRatio = 10
	outageDays  = 7
)

type night struct {
	Options
	bucket     store.Bucket
	symbolizer *symbolize.Symbolizer
}

func (n *night) date() string { return n.Date.UTC().Format(time.DateOnly) }

// publish makes one program's profile, and stores it under the date and then as the latest.
func (n *night) publish(ctx context.Context, program *derive.Program, place string) (Result, error) {
	result := Result{Binary: program.Name, Arch: program.Arch}
	for _, build := range program.Builds {
		result.Samples += build.Samples()
	}
	latest, err := readManifest(ctx, n.bucket, Latest+place)
	if err != nil {
		return result, err
	}
	manifest := Manifest{
		Version: manifestVersion, Binary: program.Name, Arch: program.Arch, Fingerprint: program.Fingerprint,
		Date: n.date(), From: n.From.UTC(), To: n.To.UTC(), stem: Folder + n.date() + "/" + place,
	}
	options := derive.Options{}
	if latest != nil {
		options.Published = &latest.Report
		options.Previous = func(*derive.Build, string) (*derive.Previous, error) { return latest.previous(ctx, n.bucket) }
	}
	derived, err := derive.Derive(ctx, n.symbolizer, program.Builds, options)
	switch {
	case errors.As(err, new(derive.Unavailable)):
		return result, err
	case err != nil:
		manifest.Samples, result.Reason = result.Samples, err.Error()
	default:
		manifest.Report, result.Samples = derived.Report, derived.Samples
		result.Reason = n.tooFewSamples(derived.Used(), latest)
	}
	if result.Reason != "" {
		return result, n.skip(ctx, &manifest, latest, result.Reason)
	}

	profiles := map[afdo.Format][]byte{}
	for _, format := range slices.Compact([]afdo.Format{afdo.Gcov3, derived.NativeFormat()}) {
		var encoded bytes.Buffer
		_ = derived.Profile(format).Write(&encoded, format) // The format is known, and a Buffer does not fail.
		profiles[format] = encoded.Bytes()
	}
	err = n.write(ctx, &manifest, profiles)
	if err == nil && (latest == nil || latest.Date <= manifest.Date) {
		manifest.stem = Latest + place
		err = n.write(ctx, &manifest, profiles)
	}
	result.Key = manifest.stem + extensions[afdo.Gcov3]
	return result, err
}

// tooFewSamples returns why a profile of so many samples must not be published, or "" if it may.
func (n *night) tooFewSamples(samples int64, published *Manifest) string {
	if samples < derive.FewSamples {
		return fmt.Sprintf("too thin: %d samples, where any profile needs %d", samples, derive.FewSamples)
	}
	if published == nil || samples >= published.Used() {
		return ""
	}
	recent := published.Date > n.Date.UTC().AddDate(0, 0, -outageDays).Format(time.DateOnly)
	switch {
	case samples < n.MinSamples:
		return fmt.Sprintf("too thin: %d samples, where %d are needed to replace the profile of %s", samples, n.MinSamples, published.Date)
	case recent && samples < published.Used()/outageRatio:
		return fmt.Sprintf("too thin: %d samples, under a tenth of the %d in the profile of %s", samples, published.Used(), published.Date)
	default:
		return ""
	}
}

// skip records why the night published nothing, under its date and beside any profile that stays.
func (n *night) skip(ctx context.Context, tonight, latest *Manifest, reason string) error {
	skip := &Skip{n.date(), reason}
	earlier, err := readManifest(ctx, n.bucket, tonight.stem)
	if err != nil {
		return err
	}
	if earlier != nil && len(earlier.Files) > 0 {
		tonight = earlier
	}
	tonight.Skipped = skip
	if err := tonight.write(ctx, n.bucket); err != nil || latest == nil || latest.Date > skip.Date || latest.Skipped != nil && latest.Skipped.Date > skip.Date {
		return err
	}
	latest.Skipped = skip
	return latest.write(ctx, n.bucket)
}

// write stores the profiles and then their manifest. Each file appears whole or not at all.
func (n *night) write(ctx context.Context, manifest *Manifest, profiles map[afdo.Format][]byte) error {
	manifest.Files = nil
	for _, format := range []afdo.Format{afdo.Gcov3, afdo.Gcov2, afdo.LLVM} {
		key := manifest.stem + extensions[format]
		var err error
		if data := profiles[format]; data == nil {
			err = n.bucket.Delete(ctx, key) // It may be left from another compiler.
		} else {
			err = store.Put(ctx, n.bucket, key, data)
			manifest.Files = append(manifest.Files, File{key, format, len(data), fmt.Sprintf("%x", sha256.Sum256(data))})
		}
		if err != nil {
			return err
		}
	}
	return manifest.write(ctx, n.bucket)
}

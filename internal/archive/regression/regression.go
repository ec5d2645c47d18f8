// Package regression owns the search of the archive for functions whose cost stepped up, and the findings that a store keeps.
// It reads the counts; package detect judges them.
package regression

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fleetprof/fleetprof/internal/archive"
	"github.com/fleetprof/fleetprof/internal/archive/regression/detect"
	"github.com/fleetprof/fleetprof/internal/store"
)

const (
	releaseLabel = "release"
	// falseAlarm is the chance that a search of unchanged services reports anything.
	falseAlarm = 0.01
	// leastSamples is the fewest of a service in which a step could show.
	leastSamples = 50
	// maxListedHosts keeps a finding small in a fleet of thousands.
	maxListedHosts = 100
	// fineBin is the width beyond which a step is dated by a second, closer look.
	fineBin = 30 * time.Minute
)

// Finding is a function whose cost stepped up. Shares are percentages of its service's total.
type Finding struct {
	Service string `json:"service"`
	// Arch is set if the service ran on several. The shares and hosts are then those of this one.
	Arch     string    `json:"arch,omitempty"`
	Function string    `json:"function"`
	At       time.Time `json:"at"`
	Before   float64   `json:"before"`
	After    float64   `json:"after"`
	// Change is After - Before, in points. Low and High bound it with 95% confidence.
	Change float64 `json:"change"`
	Low    float64 `json:"low"`
	High   float64 `json:"high"`
	// Release is the one that ran after the step.
	Release string `json:"release,omitempty"`
	// Label is set if the step lies between two of its values, Base and Value.
	Label string `json:"label,omitempty"`
	Base  string `json:"base,omitempty"`
	Value string `json:"value,omitempty"`
	// Hosts lists the first of those that show the step, and HostCount counts them. ServiceHosts counts all that were read.
	Hosts        []string `json:"hosts"`
	HostCount    int      `json:"host_count"`
	ServiceHosts int      `json:"service_hosts"`
}

// Report is the result of a search.
type Report struct {
	// Findings has the largest change first, and is never nil.
	Findings []Finding `json:"regressions"`
	// Notes say what could not be searched.
	Notes []string `json:"notes,omitempty"`
	// Unit is that of the rows, or empty if there were none.
	Unit string `json:"-"`
}

// Search says where to look.
type Search struct {
	Bucket store.Bucket
	// Request selects the samples of one event.
	Request archive.Request
	// By is the label whose values to compare, each with the one before it or else with Base. If it is empty, the search is over time.
	By, Base string
	// MaxBytes bounds the counts that are held at once.
	MaxBytes int64
}

// ErrNothingToCompare means that no service has two values of the label. A gate must not pass for that.
var ErrNothingToCompare = errors.New("there is nothing to compare")

func (s *Search) label() string { return cmp.Or(s.By, releaseLabel) }

// Run searches each service apart.
func (s *Search) Run(ctx context.Context) (*Report, error) {
	all, err := s.survey(ctx)
	report := &Report{Findings: []Finding{}}
	if err != nil || len(all) == 0 {
		return report, err
	}
	report.Unit = all[0].unit
	var services []*service
	var thin []string
	for _, svc := range all {
		if err := s.orderValues(ctx, svc, report); err != nil {
			return nil, err
		}
		switch {
		case s.By != "" && (len(svc.values) < 2 || s.Base != "" && svc.place(s.Base) < 0):
		case svc.samples < leastSamples || len(svc.values) < 2 && len(svc.bins) < detect.LeastBins:
			thin = append(thin, svc.title())
		default:
			services = append(services, svc)
		}
	}
	if s.By != "" && len(services) == 0 {
		return nil, s.nothingToCompare(all)
	}
	if len(thin) > 0 {
		report.note("Too few samples or minutes to search, in %d of %d services: %s.", len(thin), len(all), some(thin))
	}
	err = s.readEach(ctx, services, report, func(svc *service, counts *serviceCounts) error {
		findings, err := s.judge(ctx, svc, counts, falseAlarm/float64(len(services)))
		report.Findings = append(report.Findings, findings...)
		return err
	})
	sortBySize(report.Findings)
	return report, err
}

// sortBySize puts the largest change first.
func sortBySize(findings []Finding) {
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(b.Change, a.Change), cmp.Compare(a.Service, b.Service), cmp.Compare(a.Function, b.Function), a.At.Compare(b.At), cmp.Compare(a.Arch, b.Arch))
	})
}

func (s *Search) nothingToCompare(services []*service) error {
	values := map[string]bool{}
	for _, svc := range services {
		for _, v := range svc.values {
			values[v.Value] = true
		}
	}
	wanted := "two values"
	if s.Base != "" {
		wanted = fmt.Sprintf("%.80q and another value", s.Base)
	}
	return fmt.Errorf("%w: no service has %d samples and %s of the label %.80q; the selection has %s. Both sides need the same service, and releases the same architecture",
		ErrNothingToCompare, leastSamples, wanted, s.By, some(slices.Sorted(maps.Keys(values))))
}

func (s *Search) judge(ctx context.Context, svc *service, counts *serviceCounts, chance float64) (findings []Finding, err error) {
	var steps []detect.Step
	switch {
	case s.By == "":
		steps, err = detect.OverTime(ctx, &counts.Counts, chance)
	case s.Base == "":
		steps, err = detect.Between(ctx, &counts.Counts, chance, -1)
	default:
		steps, err = detect.Between(ctx, &counts.Counts, chance, svc.place(s.Base))
	}
	for i := 0; i < len(steps) && err == nil; i++ {
		if steps[i].Sudden && svc.width > fineBin {
			steps[i].At, err = s.lookCloser(ctx, svc, steps[i])
		}
		findings = append(findings, s.finding(svc, counts, steps[i]))
	}
	return findings, err
}

func (s *Search) finding(svc *service, counts *serviceCounts, step detect.Step) Finding {
	const confidence = 1.96
	percent := func(share float64) float64 { return math.Round(share*1e6) / 1e4 }
	change := step.After - step.Before
	f := Finding{
		Service: svc.name, Function: step.Function, At: step.At.UTC(), Before: percent(step.Before), After: percent(step.After), Change: percent(change),
		Low: percent(change - confidence*step.StandardError), High: percent(change + confidence*step.StandardError), Hosts: []string{}, ServiceHosts: len(svc.hosts),
	}
	if svc.hasSiblings {
		f.Arch = svc.arch
	}
	if !step.Sudden {
		f.Label, f.Base, f.Value = s.label(), step.Base, step.Value
	}
	if s.label() == releaseLabel {
		f.Release = step.Value
	}
	for host, source := range counts.sources {
		if _, shows := slices.BinarySearch(step.Sources, source); shows {
			f.Hosts = append(f.Hosts, host)
		}
	}
	slices.Sort(f.Hosts)
	f.HostCount, f.Hosts = len(f.Hosts), f.Hosts[:min(len(f.Hosts), maxListedHosts)]
	return f
}

// lookCloser reads the bins around a step again, more finely, until its time is known well or no better.
func (s *Search) lookCloser(ctx context.Context, svc *service, step detect.Step) (time.Time, error) {
	const binsAround = 6
	closer := *s
	closer.Request.Select = s.Request.Select.And(matchServices([]*service{svc})...)
	closer.Request.From = slices.MaxFunc([]time.Time{step.At.Add(-binsAround * svc.width), s.Request.From}, time.Time.Compare)
	if to := step.At.Add(binsAround * svc.width); s.Request.To.IsZero() || to.Before(s.Request.To) {
		closer.Request.To = to
	}
	services, err := closer.survey(ctx)
	services = slices.DeleteFunc(services, func(near *service) bool { return near.serviceKey != svc.serviceKey || near.width >= svc.width })
	if err != nil || len(services) == 0 {
		return step.At, err
	}
	if err := closer.orderValues(ctx, services[0], new(Report)); err != nil {
		return step.At, err
	}
	found := false
	err = closer.readEach(ctx, services, new(Report), func(_ *service, counts *serviceCounts) error {
		if at, ok := detect.Locate(&counts.Counts, step.Function, step.At.Add(-2*svc.width), step.At.Add(2*svc.width)); ok {
			step.At, found = at, true
		}
		return nil
	})
	if err != nil || !found || services[0].width <= fineBin {
		return step.At, err
	}
	return closer.lookCloser(ctx, services[0], step)
}

func (r *Report) note(format string, args ...any) {
	const maxNotes = 20
	if len(r.Notes) < maxNotes {
		r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
	}
}

// some quotes the first few names.
func some(names []string) string {
	const shown = 5
	var quoted []string
	for _, name := range names[:min(len(names), shown)] {
		quoted = append(quoted, fmt.Sprintf("%.80q", name))
	}
	if len(names) > shown {
		quoted = append(quoted, "...")
	}
	return strings.Join(quoted, ", ")
}

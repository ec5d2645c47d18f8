package convert

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/google/pprof/profile"
)

// Go's debug=1 profiles are pprof's legacy text forms, with the names and labels in comments that pprof's parser passes over.
var (
	goRecord = regexp.MustCompile(`^-?\d[-\d: \[\]]* @( 0x[0-9a-f]+)*$`)
	goFrame  = regexp.MustCompile(`^#\s+(0x[0-9a-f]+)(?:\s+(\S.*?)\+0x[0-9a-f]+\s+(.*):(\d+))?$`)
	goLabel  = regexp.MustCompile(`("(?:[^"\\]|\\.)*"): ?("(?:[^"\\]|\\.)*")`)
	goTotal  = regexp.MustCompile(`^\s*\S+ profile: total (\d+)\s*\n`)
	// The runtime has already scaled a mutex profile by its period, and pprof would do so again.
	goMutexPeriod = regexp.MustCompile(`^(--- mutex:\ncycles/second=\d+\n)sampling period=\d+\n`)
)

// tidyLegacyText returns a text as pprof's parser wants it.
func tidyLegacyText(text string) string {
	var tidy strings.Builder
	tidy.Grow(len(text))
	counts := goTotal.MatchString(text)
	for line := range strings.Lines(strings.TrimSpace(text)) {
		line = strings.TrimRight(line, " \t\n")
		if tidy.WriteString(line); counts && strings.HasSuffix(line, " @") { // A thread that the runtime made has no stack.
			tidy.WriteString(" 0x1")
		}
		tidy.WriteByte('\n')
	}
	if header := goMutexPeriod.FindStringSubmatch(tidy.String()); header != nil {
		return header[1] + tidy.String()[len(header[0]):]
	}
	return tidy.String()
}

// nameFromGoComments gives the samples of a legacy text the frames and labels that Go wrote below each.
func (t *Target) nameFromGoComments(p *profile.Profile, text string) error {
	if !strings.Contains(text, "\n#") {
		return nil
	}
	var stacks [][]*profile.Location
	var labels []map[string][]string
	var locations []*profile.Location
	known := map[string]*profile.Location{}
	for line := range strings.Lines(text) {
		last := len(stacks) - 1
		switch line = strings.TrimSpace(line); {
		case !strings.HasPrefix(line, "#"):
			if goRecord.MatchString(line) {
				stacks, labels = append(stacks, nil), append(labels, nil)
			}
		case last < 0:
		case strings.HasPrefix(line, "# labels:"):
			labels[last] = parseGoLabels(line)
		case known[line] != nil:
			stacks[last] = append(stacks[last], known[line])
		default:
			if location := parseGoFrame(line); location != nil {
				known[line], locations, stacks[last] = location, append(locations, location), append(stacks[last], location)
			}
		}
		if err := t.checkEntries(len(stacks) + len(locations)); err != nil {
			return err
		}
	}
	if len(locations) == 0 || len(stacks) != len(p.Sample) {
		return nil
	}
	var sum int64
	for i, sample := range p.Sample {
		if sum, sample.Label = sum+sample.Value[0], labels[i]; stacks[i] != nil {
			sample.Location = stacks[i]
		}
	}
	if total := goTotal.FindStringSubmatch(text); total != nil && total[1] != strconv.FormatInt(sum, 10) {
		t.warn("its first line gives a total of %.20s, but its stacks add up to %d; it may be cut short", total[1], sum)
	}
	// Go has hidden its allocator's frames already. The legacy pattern would take more.
	p.Location, p.DropFrames, p.KeepFrames = append(p.Location, locations...), "", ""
	return nil
}

func parseGoFrame(line string) *profile.Location {
	match := goFrame.FindStringSubmatch(line)
	if match == nil {
		return nil
	}
	// A number that does not fit reads as the largest that does.
	address, _ := strconv.ParseUint(match[1], 0, 64)
	number, _ := strconv.ParseInt(match[4], 10, 64)
	return &profile.Location{Address: address, Line: []profile.Line{{Function: &profile.Function{Name: match[2], Filename: match[3]}, Line: number}}}
}

func parseGoLabels(line string) map[string][]string {
	labels := map[string][]string{}
	for _, pair := range goLabel.FindAllStringSubmatch(line, maxAttributes) {
		key, keyErr := strconv.Unquote(pair[1])
		if value, err := strconv.Unquote(pair[2]); keyErr == nil && err == nil {
			labels[key] = []string{value}
		}
	}
	return labels
}

package annotate

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/cmd/internal/annotate/source"
	"github.com/fleetprof/fleetprof/internal/format/language"
)

// maxSourceFiles bounds the files that are looked for on behalf of one listing.
const maxSourceFiles = 16

// AddSource gives text to the files that have none. It is a step of its own, so that a client can add its checkout to a server's answer.
func (a *Annotation) AddSource(ctx context.Context, sources *source.Finder, context int) {
	for _, listing := range a.Listings {
		for _, file := range listing.Files[:min(len(listing.Files), maxSourceFiles)] {
			if file.Origin != "" || file.Path == "" || len(file.Lines) == 0 || file.Note != "" && sources.IsEmpty() {
				continue
			}
			slices.SortFunc(file.Lines, func(a, b Line) int { return a.Number - b.Number })
			last := file.Lines[len(file.Lines)-1].Number
			if last <= 0 {
				continue
			}
			if text, err := sources.Find(ctx, listing.BuildID, listing.sourcePath(a.Function, file.Path)); err != nil {
				file.Note = fmt.Sprintf("There is no source text: %v.", err)
			} else if last > text.Lines() {
				file.Note = fmt.Sprintf("%s is not shown, since it ends before line %d, which has samples; give --source the version that was built.", text.Origin, last)
			} else {
				listing.addText(file, text, context)
			}
		}
	}
}

// sourcePath puts a Java method's package before its file, of which the JVM knows only the name.
func (l *Listing) sourcePath(function, file string) string {
	parts := strings.Split(function, ".")
	if l.Binary != language.Java.Binary() || strings.Contains(file, "/") || len(parts) < 3 {
		return file
	}
	return path.Join(append(parts[:len(parts)-2], file)...)
}

// addText gives the sampled lines their text, and adds the function's other lines near them.
func (l *Listing) addText(file *File, text *source.Text, context int) {
	var lines []Line
	sampled := file.Lines
	file.Lines, file.Origin, file.Note = nil, text.Origin, ""
	for sampled[0].Number <= 0 {
		file.Lines, sampled = append(file.Lines, sampled[0]), sampled[1:]
	}
	first, last := sampled[0].Number, sampled[len(sampled)-1].Number
	from, to := first-min(context, defaultContext), last+min(context, defaultContext)
	if file.Path == l.File && l.StartLine > 0 {
		from = min(l.StartLine, first)
	}
	if file.Path == l.File && l.EndLine > 0 {
		to = max(l.EndLine, last)
	}
	reach := min(context, maxRows)
	for _, line := range sampled {
		if len(lines) > 0 {
			from = lines[len(lines)-1].Number + 1
		}
		for number := max(from, line.Number-reach, 1); number <= min(line.Number+reach, to, text.Lines()); number++ {
			lines = append(lines, Line{Number: number})
		}
		i, _ := slices.BinarySearchFunc(lines, line.Number, func(line Line, number int) int { return line.Number - number })
		lines[i] = line
	}
	for _, line := range nearSamples(lines, reach, (*Line).sampled) {
		line.Text = text.Line(line.Number)
		file.Lines = append(file.Lines, line)
	}
}

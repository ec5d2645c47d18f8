package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/autofdo/derive"
	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/sinks/afdo"
	"github.com/fleetprof/fleetprof/symbolize"
)

// writeExactProfile makes the profile that a sample on every instruction and every call would give.
// What that still loses is lost on the way from instructions to lines, or in the compiler.
func (b *bench) writeExactProfile(output, program string, args []string) error {
	options := strings.Fields("--tool=callgrind --dump-instr=yes --dump-line=no --skip-plt=no --compress-pos=no --compress-strings=no --callgrind-out-file=exact.out")
	if _, err := b.run("valgrind", slices.Concat(options, []string{program}, args)...); err != nil {
		return err
	}
	path := filepath.Join(b.dir, program)
	counts, err := readCallgrind(filepath.Join(b.dir, "exact.out"), path)
	if err != nil {
		return err
	}
	symbolizer, err := symbolize.New(symbolize.Options{Paths: []string{path}})
	if err != nil {
		return err
	}
	defer symbolizer.Close()
	result, err := derive.Derive(context.Background(), symbolizer, counts.Builds(), derive.Options{})
	if err != nil {
		return err
	}
	return b.writeProfile(output, result.Profile(afdo.Gcov3))
}

func (b *bench) writeProfile(name string, profile *afdo.Profile) error {
	var encoded bytes.Buffer
	return errors.Join(profile.Write(&encoded, afdo.Gcov3), os.WriteFile(filepath.Join(b.dir, name), encoded.Bytes(), 0o600))
}

// readCallgrind turns one binary's counts into rows of the code table.
// A line "ADDRESS COUNT" counts an instruction. After "calls=COUNT TARGET", it says where those calls came from.
func readCallgrind(file, binary string) (*derive.Counts, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	image, err := elfimage.Open(binary)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	sample := aggregate.CodeRow{Series: aggregate.NewSeries(&batch.Series{Event: "instructions"}), Binary: binary, BuildID: image.ID(), Kind: aggregate.CodeSample}
	var counts derive.Counts
	var inside, callsOut bool
	row := sample
	for line := range strings.Lines(string(text)) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); {
		case key == "ob":
			inside = filepath.Base(value) == filepath.Base(binary)
		case key == "cob":
			callsOut = filepath.Base(value) != filepath.Base(binary)
		case key == "calls":
			row.Kind = aggregate.CodeCall
			_, err = fmt.Sscan(value, &row.Samples, &row.Target)
		case strings.HasPrefix(key, "0x"):
			if row.Kind == aggregate.CodeCall {
				_, err = fmt.Sscan(key, &row.Address)
			} else {
				_, err = fmt.Sscan(key, &row.Address, &row.Samples)
			}
			if row.Value = row.Samples; inside && !callsOut && row.Samples > 0 {
				counts.AddRow(&row)
			}
			row, callsOut = sample, false
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %q: %w", file, line, err)
		}
	}
	return &counts, nil
}

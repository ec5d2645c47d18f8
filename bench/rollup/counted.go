//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/fleetprof/fleetprof/bench/internal/rig"
)

// figuresFile is written last, so a folder that has it holds a whole count.
const figuresFile = "counted.json"

// counted is a store whose jobs have not run, and what counting into it took.
type counted struct {
	Date                     time.Time
	Hosts, Services, Minutes int
	Samples                  int64
	CPU                      time.Duration
	PeakMiB                  [workers]int
}

// countOnce counts rows into a folder, unless an earlier run has. The folder keeps the store and its NATS.
func countOnce(ctx context.Context, dir string, stacks *rig.Pool, s settings, r release) (c counted, _ error) {
	path := filepath.Join(dir, figuresFile)
	if figures, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		log.Println("taking the count in", dir)
		return c, errors.Join(err, json.Unmarshal(figures, &c))
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		return c, fmt.Errorf("%s has files but no finished count; empty it, or name another folder", dir)
	}
	fleetDay, err := drawDay(stacks, s)
	if err != nil {
		return c, err
	}
	fleet, err := rig.OpenFleet(r.program, dir)
	if err != nil {
		return c, err
	}
	defer fleet.Stop()
	log.Printf("%s: counting %d rows", r.program, r.rows)
	sent, used, err := count(ctx, fleet, fleetDay, r.rows)
	log.Printf("counted %d samples in %s of CPU", sent.samples, used.cpu.Round(time.Millisecond))
	if err != nil {
		return c, err
	}
	c = counted{fleetDay.date, s.hosts, s.services, sent.minutes, sent.samples, used.cpu, used.peakMiB}
	figures, err := json.Marshal(c)
	if err != nil {
		return c, err
	}
	return c, os.WriteFile(path, figures, 0o600)
}

// copyCount copies a counted folder. Parquet files never change in place, so they are linked where the file system can.
func copyCount(from, to string) error {
	return fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		source, target := filepath.Join(from, name), filepath.Join(to, name)
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.MkdirAll(target, 0o700)
		case filepath.Ext(name) == ".parquet" && os.Link(source, target) == nil:
			return nil
		}
		content, err := os.ReadFile(source)
		if err != nil {
			return err
		}
		return os.WriteFile(target, content, 0o600)
	})
}

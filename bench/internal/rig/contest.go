package rig

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const firstReleaseCommit = "f7d574b"

// Contest is what a benchmark beside the first release starts from.
type Contest struct {
	// First and Ours are the two programs.
	First, Ours string
	Stacks      *Pool
	// Scratch is an empty folder.
	Scratch string
}

// RunContest is the main function of such a benchmark. It adds the flags that they share, and parses all.
func RunContest(run func(context.Context, Contest) error) {
	var c Contest
	flag.StringVar(&c.First, "first", "", "a built fleetprof of the first release (default: build commit "+firstReleaseCommit+")")
	flag.StringVar(&c.Ours, "ours", "", "a built fleetprof to measure (default: build this tree)")
	source := flag.String("source", "", "pprof to draw stacks from, by its first sample type (default: record the Go compiler with perf)")
	keep := flag.Bool("keep", false, "leave the stores and logs in the temporary folder")
	flag.Parse()
	log.SetFlags(log.Ltime)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := c.prepare(ctx, *source)
	if err == nil {
		err = run(ctx, c)
	}
	if stop(); *keep {
		log.Println("kept", c.Scratch)
	} else {
		_ = os.RemoveAll(c.Scratch)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (c *Contest) prepare(ctx context.Context, source string) (err error) {
	if _, err := DuckDB(ctx, "SELECT 1"); err != nil {
		return fmt.Errorf("the totals are checked with duckdb, which must be on PATH: %w", err)
	}
	if c.Scratch, err = os.MkdirTemp("", "fleetprof-bench"); err != nil {
		return err
	}
	if c.Ours == "" {
		log.Println("building this tree")
		if c.Ours, err = Build(ctx, c.Scratch); err != nil {
			return err
		}
	}
	if c.First == "" {
		log.Println("building the first release")
		if c.First, err = BuildFirstRelease(ctx, c.Scratch); err != nil {
			return fmt.Errorf("building the first release, which needs the whole git history, or else -first: %w", err)
		}
	}
	if source == "" {
		if source, err = recordGoCompiler(ctx, c.Ours, c.Scratch); err != nil {
			return fmt.Errorf("recording the Go compiler, which needs perf, or else -source: %w", err)
		}
	}
	c.Stacks, err = ReadPool(source)
	return err
}

// BuildFirstRelease builds the first release from git into a folder, and returns its path.
func BuildFirstRelease(ctx context.Context, dir string) (string, error) {
	tree, program := filepath.Join(dir, "first-release"), filepath.Join(dir, "fleetprof-first")
	if _, err := Output(ctx, testenv.Root(), "git", "archive", "--prefix", "first-release/", "-o", tree+".tar", firstReleaseCommit); err != nil {
		return "", err
	}
	if _, err := Output(ctx, dir, "tar", "-xf", tree+".tar"); err != nil {
		return "", err
	}
	_, err := Output(ctx, tree, "go", "build", "-o", program, "./cmd/fleetprof")
	return program, err
}

// recordGoCompiler returns a pprof of the compiler at work on part of the standard library, with about 30,000 stacks.
func recordGoCompiler(ctx context.Context, program, dir string) (string, error) {
	log.Println("recording the Go compiler")
	capture, store, pprof := filepath.Join(dir, "compile.data"), filepath.Join(dir, "compile-store"), filepath.Join(dir, "compile.pb.gz")
	for _, command := range [][]string{
		{"env", "GOCACHE=" + filepath.Join(dir, "go-cache"), "perf", "record", "-e", "cpu-clock", "-F", "1400", "-g", "-N", "-o", capture, "go", "build", "go/types"},
		{program, "run", capture, "--store", store, "--cache", filepath.Join(dir, "cache")},
		{program, "query", "--store", store, "--select", "service=compile", "--format", "pprof", "-o", pprof},
	} {
		if _, err := Output(ctx, "", command...); err != nil {
			return "", err
		}
	}
	return pprof, nil
}

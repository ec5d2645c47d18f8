// Package symbolize compares `fleetprof symbolize` with llvm-symbolizer, and its index with GSYM.
package symbolize

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

const addressCount = 100_000

var ownFile = flag.String("file", "", "absolute path of a file with DWARF, to measure instead of Debian's three")

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// BenchmarkSymbolize runs each program in turn on the same random addresses, and reports the medians of whole processes.
func BenchmarkSymbolize(b *testing.B) {
	fleetprof := filepath.Join(b.TempDir(), "fleetprof")
	testenv.Run(b, testenv.Root(), "go", "build", "-o", fleetprof, "./cmd/fleetprof")
	if *ownFile != "" {
		b.Run(filepath.Base(*ownFile), func(b *testing.B) { compare(b, fleetprof, *ownFile) })
		return
	}
	for _, name := range []string{"libc", "libstdc++", "python3.11"} {
		b.Run(name, func(b *testing.B) { compare(b, fleetprof, testenv.DebugFile(b, name)) })
	}
}

func compare(b *testing.B, fleetprof, file string) {
	addresses, llvm := writeAddresses(b, file), testenv.Program(b, "llvm-symbolizer-19", "llvm-symbolizer")
	var peer, cold, warm runs
	var cache string
	for b.Loop() {
		cache = b.TempDir()
		peer.measure(b, addresses, llvm, "--obj="+file, "--inlines")
		cold.measure(b, addresses, fleetprof, "symbolize", file, "--cache", cache)
		warm.measure(b, addresses, fleetprof, "symbolize", file, "--cache", cache)
	}
	gsym := filepath.Join(b.TempDir(), "gsym")
	testenv.Run(b, "", testenv.Program(b, "llvm-gsymutil-19", "llvm-gsymutil"), "--convert", file, "--quiet", "-o", gsym)
	indexBytes := sizeOf(b, filepath.Join(cache, "*", "index*"))

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(addressCount/warm.seconds(), "warm-addresses/CPU-s")
	b.ReportMetric(peer.seconds()/warm.seconds(), "warm-times-llvm")
	b.ReportMetric(peer.seconds()/cold.seconds(), "cold-times-llvm")
	b.ReportMetric(cold.peakMiB, "cold-MiB")
	b.ReportMetric(peer.peakMiB, "llvm-MiB")
	b.ReportMetric(indexBytes/1e6, "index-MB")
	b.ReportMetric(indexBytes/sizeOf(b, gsym), "index/GSYM")
}

func writeAddresses(b *testing.B, file string) string {
	image, err := elfimage.Open(file)
	check(b, err)
	defer image.Close()
	text, random := image.Section(".text"), rand.New(rand.NewPCG(1, 2))
	var lines []byte
	for range addressCount {
		lines = fmt.Appendf(lines, "%#x\n", text.Addr+random.Uint64N(text.Size))
	}
	path := filepath.Join(b.TempDir(), "addresses")
	check(b, os.WriteFile(path, lines, 0o666))
	return path
}

func sizeOf(b *testing.B, pattern string) float64 {
	paths, _ := filepath.Glob(pattern)
	if len(paths) != 1 {
		b.Fatalf("%s matches %d files", pattern, len(paths))
	}
	info, err := os.Stat(paths[0])
	check(b, err)
	return float64(info.Size())
}

type runs struct {
	cpu     []time.Duration
	peakMiB float64
}

func (r *runs) measure(b *testing.B, inputPath, program string, args ...string) {
	input, err := os.Open(inputPath)
	check(b, err)
	defer input.Close()
	command := exec.CommandContext(b.Context(), program, args...)
	command.Stdin, command.Stderr, command.Env = input, os.Stderr, append(os.Environ(), "DEBUGINFOD_URLS=")
	check(b, command.Run())
	state := command.ProcessState
	r.cpu = append(r.cpu, state.UserTime()+state.SystemTime())
	r.peakMiB = max(r.peakMiB, float64(state.SysUsage().(*syscall.Rusage).Maxrss)/1024)
}

func (r *runs) seconds() float64 { return slices.Sorted(slices.Values(r.cpu))[len(r.cpu)/2].Seconds() }

package livenames

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"sort"
	"time"

	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
)

const (
	// MaxJITSymbols bounds the index of one map, at 16 bytes each. Past it the older half is dropped.
	MaxJITSymbols = 1 << 18
	maxLineBytes  = 4 << 10
	tailBytes     = 64
	maxGrowths    = 512
	// A map of up to maxCopiedBytes is kept in memory, in case it is written anew.
	maxCopiedBytes = 16 << 10
	maxFormerLoads = 1024
)

// JIT is an index of a perf-PID.map. It reads each line once as the file grows, and again only for its name.
type JIT struct {
	file  *os.File
	lines []jitLine
	// read is where the last whole line ends, and tail the bytes before that. They tell a rewritten file from a longer one.
	read int64
	tail []byte

	observed int64
	modified time.Time
	growth   []growth
	copied   []byte
	former   Recorded
}

// growth says that the lines at the offsets from first to last were written between two times.
type growth struct{ first, last, from, to int64 }

type jitLine struct {
	start uint64
	// at is the lower half of the line's offset. The index never reaches back 4 GiB.
	size, at uint32
}

func (l jitLine) limit() uint64 { return l.start + min(uint64(l.size), math.MaxUint64-l.start) }

// Use sets the file to read, which the JIT closes when it is given the next, or nil.
func (j *JIT) Use(file *os.File) {
	if j.file != nil {
		j.file.Close()
	}
	j.file = file
}

// Len returns the number of symbols in the index.
func (j *JIT) Len() int { return len(j.lines) }

func (j *JIT) readTail() []byte {
	tail := make([]byte, min(j.read, tailBytes))
	n, _ := j.file.ReadAt(tail, j.read-int64(len(tail)))
	return tail[:n]
}

func (j *JIT) update() (rewritten bool) {
	if rewritten = !bytes.Equal(j.tail, j.readTail()); rewritten {
		j.retire()
	}
	in := bufio.NewReaderSize(io.NewSectionReader(j.file, j.read, math.MaxInt64-j.read), maxLineBytes)
	for at := j.read; ; {
		line, err := in.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			break // The last line may still be being written.
		}
		if start, size, name := symtab.PerfMapLine(line); at == j.read && len(name) > 0 && size <= math.MaxUint32 {
			if len(j.lines) == MaxJITSymbols {
				j.lines = slices.Delete(j.lines, 0, MaxJITSymbols/2)
			}
			j.lines = append(j.lines, jitLine{start, uint32(size), uint32(at)})
		}
		if at += int64(len(line)); err == nil {
			if j.read = at; at <= maxCopiedBytes {
				j.copied = append(j.copied, line...)
			} else {
				j.copied = nil
			}
		} else if at-j.read > 1<<20 { // This is no map, and must not be read to its end each time.
			break
		}
	}
	j.tail = j.readTail()
	return rewritten
}

// Observe reads what has been written since the last call, and notes when that was: a map has no times of its own.
// now is on the clock of the samples, and clockOffset leads from that to the wall clock.
func (j *JIT) Observe(now, clockOffset int64) {
	if j.file == nil {
		return
	}
	info, err := j.file.Stat()
	if err != nil {
		return
	}
	before, last := j.read, j.observed
	j.observed = now
	if info.Size() == j.read && info.ModTime().Equal(j.modified) {
		return
	}
	j.modified = info.ModTime()
	if j.update() {
		before = 0
	}
	if len(j.lines) == 0 || j.read == before {
		return
	}
	written := max(min(j.modified.UnixNano()-clockOffset, now), last)
	newest := j.offset(j.lines[len(j.lines)-1])
	if last == 0 { // Of a map that is new to us, only the last line has a time.
		before = newest
	}
	if len(j.growth) == maxGrowths {
		j.growth = slices.Delete(j.growth, 0, maxGrowths/2)
	}
	j.growth = append(j.growth, growth{min(before, newest), newest, last, written})
}

func (j *JIT) offset(line jitLine) int64 { return j.read - int64(uint32(j.read)-line.at) }

// since estimates when the line at an offset was written, as if the lines of one growth came at an even pace.
func (j *JIT) since(offset int64) int64 {
	i := sort.Search(len(j.growth), func(i int) bool { return j.growth[i].first > offset }) - 1
	if i < 0 {
		return 0
	}
	g := j.growth[i]
	if offset >= g.last {
		return g.to
	}
	return g.from + int64(float64(g.to-g.from)*float64(offset-g.first)/float64(g.last-g.first))
}

// load reads a line again, from the file or its copy.
func (j *JIT) load(from io.ReaderAt, line jitLine, buffer []byte) symtab.Load {
	n, _ := from.ReadAt(buffer, j.offset(line))
	text, _, _ := bytes.Cut(buffer[:n], []byte{'\n'})
	load := symtab.Load{Start: line.start, Limit: line.limit(), Since: j.since(j.offset(line))}
	if start, _, name := symtab.PerfMapLine(text); start == line.start {
		load.Name = string(name)
	}
	return load
}

// retire forgets a file that was written anew. If it was small, its names stay for the samples from before.
func (j *JIT) retire() {
	if int64(len(j.copied)) == j.read {
		buffer := make([]byte, maxLineBytes)
		for _, line := range j.lines {
			j.former = append(j.former, j.load(bytes.NewReader(j.copied), line, buffer))
		}
		j.former = slices.Delete(j.former, 0, max(0, len(j.former)-maxFormerLoads))
	}
	j.lines, j.read, j.copied, j.growth = nil, 0, nil, nil
}

// Loads implements [History].
func (j *JIT) Loads(addresses []uint64, from int64) (loads []symtab.Load) {
	if j.file == nil {
		return nil
	}
	j.update()
	open, buffer := unsettled(slices.Clone(addresses)), make([]byte, maxLineBytes)
	for _, line := range slices.Backward(j.lines) {
		if open.covered(line.start, line.limit()) {
			load := j.load(j.file, line, buffer)
			open.settle(load, from)
			loads = append(loads, load)
		}
	}
	slices.Reverse(loads)
	return append(j.former.Loads(open, from), loads...)
}

package livenames

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"slices"

	"github.com/fleetprof/fleetprof/ingest/internal/symtab"
)

const (
	// MaxJITSymbols bounds the index of one map, at 16 bytes each. Past it the older half is dropped.
	MaxJITSymbols = 1 << 18
	maxLineBytes  = 4 << 10
	tailBytes     = 64
)

// JIT is an index of a perf-PID.map. It reads each line once as the file grows, and again only for its name.
type JIT struct {
	file  *os.File
	lines []jitLine
	// read is where the last whole line ends, and tail the bytes before that. They tell a rewritten file from a longer one.
	read int64
	tail []byte
}

type jitLine struct {
	start uint64
	// at is the lower half of the line's offset. The index never reaches back 4 GiB.
	size, at uint32
}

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

func (j *JIT) update() {
	if !bytes.Equal(j.tail, j.readTail()) {
		j.lines, j.read = nil, 0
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
			j.read = at
		} else if at-j.read > 1<<20 { // This is no map, and must not be read to its end each time.
			break
		}
	}
	j.tail = j.readTail()
}

// Symbols implements [Source]. Where lines overlap, the later holds.
func (j *JIT) Symbols(addresses []uint64) (symbols []Symbol) {
	if j.file == nil {
		return nil
	}
	j.update()
	var chosen []jitLine
	open := slices.Clone(addresses)
	for _, line := range slices.Backward(j.lines) {
		first, _ := slices.BinarySearch(open, line.start)
		end := first
		for end < len(open) && open[end]-line.start < uint64(line.size) {
			end++
		}
		if end > first {
			chosen, open = append(chosen, line), slices.Delete(open, first, end)
		}
	}
	var table symtab.Table
	text := make([]byte, maxLineBytes)
	for _, line := range slices.Backward(chosen) {
		n, _ := j.file.ReadAt(text, j.read-int64(uint32(j.read)-line.at))
		first, _, _ := bytes.Cut(text[:n], []byte{'\n'})
		if start, size, name := symtab.PerfMapLine(first); start == line.start {
			table.Add(start, size, name)
		}
	}
	for i := range table.Seal().Len() {
		start, limit, name := table.Symbol(i)
		symbols = append(symbols, Symbol{start, limit, name})
	}
	return symbols
}

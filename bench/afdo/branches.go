package main

import (
	"bufio"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Virtual machines have no branch hardware, so branch stacks come from an exact trace of instructions.
const (
	simulatedSamples = 100_000
	samplePeriod     = 251 // instructions
	stackDepth       = 32
	startupSkipped   = 1_000_000
)

// simulateBranchStacks runs a program that is not position-independent, and writes what perf record -b would.
func (b *bench) simulateBranchStacks(capture, program string, args []string) error {
	file, err := os.Create(filepath.Join(b.dir, capture))
	if err != nil {
		return err
	}
	defer file.Close()
	w := &perfWriter{out: bufio.NewWriter(file)}
	if err := w.begin(filepath.Join(b.dir, program)); err != nil {
		return err
	}
	lackey := b.command("valgrind", slices.Concat([]string{"--tool=lackey", "--trace-mem=yes", "./" + program}, args)...)
	trace, err := lackey.StderrPipe()
	if err != nil {
		return err
	}
	if err := lackey.Start(); err != nil {
		return err
	}
	err = errors.Join(w.sampleTrace(trace), lackey.Process.Kill())
	_ = lackey.Wait() // It was ended early, on purpose.
	return errors.Join(err, w.finish(file))
}

// perfWriter writes a perf.data file with one process and one event.
type perfWriter struct {
	out       *bufio.Writer
	dataBytes uint64
}

const (
	headerBytes, attrBytes = 104, 96
	dataOffset             = headerBytes + attrBytes + 16
	bothIDs                = 4242<<32 | 4242 // process and thread
	recordMmap             = 1
	recordSample           = 9
	// The IP, the thread, the time, the period and the branch stack.
	sampleFields = 1<<0 | 1<<1 | 1<<2 | 1<<8 | 1<<11
)

func words(values ...uint64) (data []byte) {
	for _, value := range values {
		data = binary.LittleEndian.AppendUint64(data, value)
	}
	return data
}

func (w *perfWriter) record(kind uint64, body []byte) error {
	const userMode = 2
	size := uint64(8 + len(body))
	w.dataBytes += size
	_, err := w.out.Write(append(words(kind|userMode<<32|size<<48), body...))
	return err
}

func (w *perfWriter) begin(program string) error {
	image, err := elf.Open(program)
	if err != nil {
		return err
	}
	defer image.Close()
	code := image.Progs[slices.IndexFunc(image.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 })]
	if _, err := w.out.Write(make([]byte, dataOffset)); err != nil {
		return err
	}
	const libraries, librariesSize = 0x4000000, 0x10000000 // where valgrind puts them all
	return errors.Join(w.mapping(program, code.Vaddr, (code.Memsz+0xfff)&^0xfff, code.Off), w.mapping("/lib/other.so", libraries, librariesSize, 0))
}

func (w *perfWriter) mapping(path string, start, size, offset uint64) error {
	padded := path + strings.Repeat("\x00", 8-len(path)%8)
	return w.record(recordMmap, slices.Concat(words(bothIDs, start, size, offset), []byte(padded), words(bothIDs, 1)))
}

// sampleTrace reads lines of the form "I  address,size". An instruction that does not follow the last one was branched to.
func (w *perfWriter) sampleTrace(trace io.Reader) error {
	stack := make([]uint64, 3*stackDepth) // from, to and flags; the newest first
	var last, next, executed, samples uint64
	for lines := bufio.NewScanner(trace); samples < simulatedSamples && lines.Scan(); {
		text, isInstruction := strings.CutPrefix(lines.Text(), "I  ")
		addressText, sizeText, _ := strings.Cut(text, ",")
		address, addressErr := strconv.ParseUint(addressText, 16, 64)
		size, sizeErr := strconv.ParseUint(sizeText, 10, 64)
		if !isInstruction || addressErr != nil || sizeErr != nil || address == last {
			continue
		}
		if address != next {
			copy(stack[3:], stack)
			stack[0], stack[1] = last, address
		}
		last, next = address, address+size
		if executed++; executed > startupSkipped && executed%samplePeriod == 0 {
			samples++
			if err := w.record(recordSample, append(words(address, bothIDs, executed, samplePeriod, stackDepth), words(stack...)...)); err != nil {
				return err
			}
		}
	}
	if samples < simulatedSamples {
		return fmt.Errorf("the trace ended after %d samples", samples)
	}
	return nil
}

func (w *perfWriter) finish(file *os.File) error {
	const instructions, sampleIDAll, userBranches = 1, 1 << 18, 1<<0 | 1<<3
	header := append([]byte("PERFILE2"), words(headerBytes, attrBytes+16, headerBytes, attrBytes+16, dataOffset, w.dataBytes, 0, 0, 0, 0, 0, 0)...)
	attr := words(attrBytes<<32, instructions, samplePeriod, sampleFields, 0, sampleIDAll, 0, 0, 0, userBranches, 0, 0)
	if err := w.out.Flush(); err != nil {
		return err
	}
	_, err := file.WriteAt(append(header, attr...), 0)
	return err
}

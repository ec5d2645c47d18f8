package symtab

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
)

const maxLineBytes = 1 << 20

// anyLineEnd is [bufio.ScanLines] for which a lone carriage return ends a line too.
func anyLineEnd(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if end := bytes.IndexAny(data, "\r\n"); end >= 0 {
		return end + 1, data[:end], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// ReadPerfMap reads a JIT's perf-PID.map: lines of START SIZE NAME, with the
// numbers in hexadecimal. It passes over other lines, since the JIT may still be writing.
func ReadPerfMap(r io.Reader) (*Table, error) {
	table, lines := new(Table), bufio.NewScanner(r)
	lines.Buffer(nil, maxLineBytes)
	lines.Split(anyLineEnd)
	for lines.Scan() {
		table.Add(PerfMapLine(lines.Bytes()))
	}
	return table.Seal(), lines.Err()
}

// PerfMapLine reads one line of a perf-PID.map. A line of another form has no name.
func PerfMapLine(line []byte) (start, size uint64, name []byte) {
	first, rest := field(line)
	second, name := field(rest)
	start, ok := hexadecimal(first)
	if size, sized := hexadecimal(second); ok && sized {
		return start, size, bytes.TrimSpace(name)
	}
	return 0, 0, nil
}

func hexadecimal(digits []byte) (uint64, bool) {
	if len(digits) > 2 && digits[0] == '0' && digits[1]|0x20 == 'x' {
		digits = digits[2:]
	}
	n, err := strconv.ParseUint(string(digits), 16, 64)
	return n, err == nil
}

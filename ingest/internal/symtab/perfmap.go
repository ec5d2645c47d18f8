package symtab

import (
	"bufio"
	"bytes"
	"io"
	"strconv"
)

const maxLineBytes = 1 << 20

// ReadPerfMap reads a JIT's perf-PID.map: lines of START SIZE NAME, with the
// numbers in hexadecimal. It passes over other lines, since the JIT may still be writing.
func ReadPerfMap(r io.Reader) (*Table, error) {
	table, lines := new(Table), bufio.NewScanner(r)
	lines.Buffer(nil, maxLineBytes)
	for lines.Scan() {
		first, rest := field(lines.Bytes())
		second, name := field(rest)
		start, ok := hexadecimal(first)
		if size, sized := hexadecimal(second); ok && sized {
			table.Add(start, size, bytes.TrimSpace(name))
		}
	}
	return table.Seal(), lines.Err()
}

func hexadecimal(digits []byte) (uint64, bool) {
	if len(digits) > 2 && digits[0] == '0' && digits[1]|0x20 == 'x' {
		digits = digits[2:]
	}
	n, err := strconv.ParseUint(string(digits), 16, 64)
	return n, err == nil
}

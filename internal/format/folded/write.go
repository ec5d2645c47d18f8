package folded

import (
	"bufio"
	"strconv"
)

// UnknownFrame stands for a stack that has no frames.
const UnknownFrame = "[unknown]"

// WriteLine writes one stack, whose names are already escaped and joined, and its counts.
// A profile has one count on a line, and a comparison has two.
func WriteLine[Text string | []byte](w *bufio.Writer, stack Text, counts ...int64) error {
	line := append(w.AvailableBuffer(), stack...)
	if len(stack) == 0 {
		line = append(line, UnknownFrame...)
	}
	for _, count := range counts {
		line = strconv.AppendInt(append(line, ' '), count, 10)
	}
	_, err := w.Write(append(line, '\n'))
	return err
}

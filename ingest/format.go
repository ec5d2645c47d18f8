package ingest

import (
	"bytes"
	"errors"

	"github.com/fleetprof/fleetprof/ingest/internal/perfdata"
)

var errEmpty = errors.New("the file is empty; record it again")

func looksLikeInput(_ string, head []byte) bool { return bytes.HasPrefix(head, []byte(perfdata.Magic)) }

func (j *job) readProfile(in *plain) error {
	if head, _ := in.Peek(1); len(head) == 0 {
		return errEmpty
	}
	return errors.New("not a capture; give a perf.data")
}

package agent

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/fleetprof/fleetprof/ingest/internal/spool"
	"github.com/fleetprof/fleetprof/internal/publish"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func TestAnUnreadableSpoolDoesNotEndTheAgent(t *testing.T) {
	queue, err := spool.Open(t.TempDir(), spool.MinBytes, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	defer queue.Close()
	if _, err := queue.Put(&batch.Batch{
		Version: batch.Version, Producer: make([]byte, batch.ProducerBytes), Series: []*batch.Series{{Event: "cpu"}},
		Samples: &batch.Samples{Series: []uint32{0}, TimeDeltas: []int64{1.8e15}, Values: []int64{1}},
	}); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var warnings []string
	s := &sender{spool: queue, uploads: newUploads(queue), log: slog.New(slog.DiscardHandler), wake: make(chan struct{}, 1)}
	s.warn = func(text string) {
		if warnings = append(warnings, text); len(warnings) == 2 {
			stop()
		}
		s.wakeUp()
	}
	testenv.ExhaustDescriptors(t)
	err = s.run(ctx)
	if waiting, _ := queue.Counts(); err != nil || waiting != 1 || !strings.Contains(warnings[1], "too many open files") {
		t.Errorf("got %v, with %d batches and the warnings %q", err, waiting, warnings)
	}
}

func TestABinaryIsGivenUpOnlyForItsOwnFault(t *testing.T) {
	const enough = 100
	for cause, want := range map[error]int{syscall.EMFILE: enough, syscall.EIO: 4, syscall.ENOENT: 0} {
		binary, got := new(upload), 0
		for got < enough && binary.shouldRetry(fmt.Errorf("%w: %w", publish.ErrRefused, &os.PathError{Err: cause})) {
			got++
		}
		if got != want {
			t.Errorf("%v puts it off %d times, want %d", cause, got, want)
		}
	}
}

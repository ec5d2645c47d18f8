package spool

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

func open(t *testing.T, folder string) *Spool {
	t.Helper()
	s, err := Open(folder, 5*4096, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func put(t *testing.T, s *Spool) {
	t.Helper()
	_, err := s.Put(&batch.Batch{
		Version: batch.Version, Producer: make([]byte, batch.ProducerBytes), Series: []*batch.Series{{Event: "cpu"}},
		Samples: &batch.Samples{Series: []uint32{0}, TimeDeltas: []int64{1.8e15}, Values: []int64{1}},
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestEverySampleIsDeliveredOrCountedAsLost(t *testing.T) {
	folder := t.TempDir()
	for range 4 {
		s := open(t, folder)
		for range 10 {
			put(t, s)
		}
		s.Close()
	}
	paths, _ := filepath.Glob(folder + "/*" + batchSuffix)
	if len(paths) != 5 {
		t.Fatalf("%d batches in a spool for 5", len(paths))
	}
	if err := os.Truncate(paths[2], 30); err != nil {
		t.Fatal(err)
	}
	s, total := open(t, folder), uint64(0)
	defer s.Close()
	drain := func() {
		for _, data, _ := s.First(); data != nil; _, data, _ = s.First() {
			b, err := batch.Decode(data)
			if err != nil {
				t.Fatal(err)
			}
			for _, sample := range b.All() {
				total += 1 + sample.Lost
			}
			s.Done(true)
		}
	}
	drain()
	put(t, s)
	if drain(); total != 41 {
		t.Errorf("%d samples were delivered or lost, want 41", total)
	}
}

func TestALaterVersionIsRefused(t *testing.T) {
	folder := t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, versionFile), []byte(versionPrefix+"2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(folder, MinBytes, nil); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v", err)
	}
}

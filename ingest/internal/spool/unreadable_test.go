package spool

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

func filled(t *testing.T, batches int) *Spool {
	t.Helper()
	s, err := Open(filepath.Join(t.TempDir(), "spool"), MinBytes, func(string) {})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	for range batches {
		put(t, s)
	}
	return s
}

func wantDrained(t *testing.T, s *Spool, delivered int, dropped int64) {
	t.Helper()
	got := 0
	for ; ; got++ {
		_, data, err := s.First()
		if err != nil {
			t.Fatal(err)
		} else if data == nil {
			break
		}
		s.Done(true)
	}
	if _, gone := s.Counts(); got != delivered || gone != dropped {
		t.Errorf("%d delivered and %d dropped, want %d and %d", got, gone, delivered, dropped)
	}
}

// wantKept asks for the first batch, at once and as if a day later.
func wantKept(t *testing.T, s *Spool, cause error) {
	t.Helper()
	for range 2 {
		if _, _, err := s.First(); !errors.Is(err, cause) {
			t.Fatalf("got %v, want %v", err, cause)
		}
		s.queue[0].unreadable = time.Now().Add(-24 * time.Hour)
	}
}

func TestNoFreeDescriptorCostsNoBatch(t *testing.T) {
	s := filled(t, 50)
	restore := testenv.ExhaustDescriptors(t)
	wantKept(t, s, syscall.EMFILE)
	restore()
	wantDrained(t, s, 50, 0)
}

func TestADiskThatComesBackCostsNoBatch(t *testing.T) {
	for _, cause := range []error{syscall.EIO, syscall.EACCES, syscall.ENOMEM} {
		s := filled(t, 3)
		s.readFile = func(string) ([]byte, error) { return nil, cause }
		wantKept(t, s, cause)
		s.readFile = os.ReadFile
		wantDrained(t, s, 3, 0)
	}
}

func TestAFolderThatComesBackCostsNoBatch(t *testing.T) {
	s := filled(t, 3)
	if err := os.Rename(s.folder, s.folder+".away"); err != nil {
		t.Fatal(err)
	}
	wantKept(t, s, os.ErrNotExist)
	if err := os.Rename(s.folder+".away", s.folder); err != nil {
		t.Fatal(err)
	}
	wantDrained(t, s, 3, 0)
}

func TestDeletedBatchesHoldUpNothing(t *testing.T) {
	s := filled(t, 3)
	os.Remove(s.path(s.queue[0], batchSuffix))
	wantDrained(t, s, 2, 1)
	put(t, s)
	os.RemoveAll(s.folder)
	put(t, s)
	wantDrained(t, s, 1, 2)
}

func TestOneUnreadableBatchIsGivenUpInTime(t *testing.T) {
	s := filled(t, 3)
	bad := s.path(s.queue[0], batchSuffix)
	s.readFile = func(path string) ([]byte, error) {
		if path == bad {
			return nil, syscall.EIO
		}
		return os.ReadFile(path)
	}
	if _, _, err := s.First(); !errors.Is(err, syscall.EIO) {
		t.Fatal(err)
	}
	s.queue[0].unreadable = time.Now().Add(-unreadableFor)
	wantDrained(t, s, 2, 1)
}

func TestBatchesKeepTheirOrderWhenNumbersGrowLonger(t *testing.T) {
	s := filled(t, 0)
	s.next = 999_999_999_999
	put(t, s)
	put(t, s)
	s.Close()
	s = open(t, s.folder)
	defer s.Close()
	if len(s.queue) != 2 || s.queue[0].number != 999_999_999_999 || s.next != 1_000_000_000_001 {
		t.Errorf("the queue is %v, and the next number %d", s.queue, s.next)
	}
}

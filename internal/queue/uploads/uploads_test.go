package uploads

import (
	"errors"
	"io"
	"os"
	"testing"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/symbolize"
)

func TestAnUploadHasNoNameThatACrashCouldLeave(t *testing.T) {
	bucket, temporary := store.Folder(t.TempDir()), t.TempDir()
	t.Setenv("TMPDIR", temporary)
	binary, err := os.ReadFile(testenv.Root("examples", "fleet", "arm64", "gateway"))
	if err != nil {
		t.Fatal(err)
	}
	added, err := Store(t.Context(), bucket, bus.Offer{}, func() int64 { return 0 }, func(w io.Writer) error {
		_, first := w.Write(binary[:3])
		_, rest := w.Write(binary[3:])
		if files, err := os.ReadDir(temporary); err != nil || len(files) > 0 {
			t.Errorf("TMPDIR holds %v, error %v", files, err)
		}
		return errors.Join(first, rest)
	})
	if !added || err != nil {
		t.Errorf("added: %v, %v", added, err)
	}
}

func TestNothingOfAnotherKindOfFileIsWritten(t *testing.T) {
	_, err := Store(t.Context(), store.Folder(t.TempDir()), bus.Offer{}, func() int64 { return 0 }, func(w io.Writer) error {
		n, err := w.Write(make([]byte, 4096))
		if n > 0 {
			t.Errorf("%d bytes were written", n)
		}
		return err
	})
	if !errors.Is(err, symbolize.ErrRejected) {
		t.Errorf("got %v", err)
	}
}

func TestAHostIsAskedForAFileThatIsDamagedInTheStore(t *testing.T) {
	bucket := store.Folder(t.TempDir())
	if _, err := symbolize.Add(t.Context(), bucket, symbolize.Source{Path: testenv.Root("examples", "fleet", "arm64", "gateway"), Name: "gateway"}); err != nil {
		t.Fatal(err)
	}
	stored, err := symbolize.List(t.Context(), bucket)
	if err != nil || len(stored) != 1 {
		t.Fatalf("the store holds %v, error %v", stored, err)
	}
	wantMissing := func(want bool) {
		t.Helper()
		if missing, err := Missing(t.Context(), bucket, []bus.Offer{{BuildID: stored[0].BuildID}}); err != nil || missing[0] != want {
			t.Errorf("missing: %v, error %v, want %v", missing, err, want)
		}
	}
	wantMissing(false)
	if err := os.Truncate(stored[0].Path, 40); err != nil {
		t.Fatal(err)
	}
	wantMissing(true)
}

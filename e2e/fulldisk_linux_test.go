package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// smallDisk returns a store of one sample on a file system of its own, and a function that fills that with old data.
func smallDisk(t *testing.T) (folder string, fill func()) {
	folder = t.TempDir()
	if err := syscall.Mount("tmpfs", folder, "tmpfs", 0, "size=24m"); err != nil {
		t.Skipf("cannot mount a small disk: %v", err)
	}
	t.Cleanup(func() { testfleet.Must(t, syscall.Unmount(folder, syscall.MNT_DETACH)) })
	fleetprof(t, "run", foldedFile(t, 1), "--store", folder)
	return folder, func() {
		old := filepath.Join(folder, "pprof", time.Now().AddDate(0, 0, -50).Format("date=2006-01-02"))
		testfleet.Must(t, os.MkdirAll(old, 0o777))
		if err := os.WriteFile(filepath.Join(old, "cpu.pb.gz"), make([]byte, 24<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatal(err)
		}
	}
}

func TestServeFreesAFullDiskToStart(t *testing.T) {
	t.Parallel()
	folder, fill := smallDisk(t)
	fill()
	wantFailure(t, 1, "the disk of "+folder, "serve", "--store", folder, "--listen", "127.0.0.1:0")
	wantFailure(t, 1, "the disk of "+folder, "run", foldedFile(t, 5), "--store", folder)
	serve, url := startServe(t, "--store", folder, "--retain", "30d")
	fleetprof(t, "send", foldedFile(t, 20), "--server", url)
	serve.stop()
	wantStored(t, folder, "21")
}

func TestServeFreesADiskThatFills(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	folder, fill := smallDisk(t)
	serve, url := startServe(t, "--store", folder, "--retain", "30d", "--flush", "1h")
	fleetprof(t, "send", foldedFile(t, 20), "--server", url)
	fill()
	// Waiting asks for a commit, which has no room.
	guest := startDaemon(t, program(t), nil, "status", "--store", folder, "--wait")
	serve.await("retention deleted")
	guest.kill()
	fleetprof(t, "send", foldedFile(t, 300), "--server", url)
	audit(t, "--server", url, "--wait")
	wantStored(t, folder, "321")
}

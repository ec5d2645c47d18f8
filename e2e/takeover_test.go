package e2e

import (
	"fmt"
	"testing"
)

func TestServesTakeOverFromEachOther(t *testing.T) {
	t.Parallel()
	folder, total := t.TempDir(), 0
	holder, url := startServe(t, "--store", folder, "--flush", "1h")
	send := func() {
		samples := total + 1
		fleetprof(t, "send", foldedFile(t, samples), "--server", url)
		total += samples
	}
	for _, leave := range []func(*daemon){(*daemon).stop, (*daemon).kill} {
		send()
		var next *daemon
		next, url = startServe(t, "--store", folder, "--flush", "1h")
		send()
		leave(holder)
		send()
		next.await("took over the store")
		audit(t, "--server", url, "--wait")
		wantStored(t, folder, fmt.Sprint(total))
		holder = next
	}
	waiting, _ := startServe(t, "--store", folder)
	waiting.stop()
	send()
	holder.stop()
	wantStored(t, folder, "127")
}

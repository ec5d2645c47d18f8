package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/queue/ledger"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// isSecret reports whether data holds the secret of testdata/agent.c. Any aligned word of it would show.
func isSecret(data []byte) bool {
	return bytes.Contains(data, []byte("hunter2")) || bytes.Contains(data, []byte("secret-x"))
}

// batchHoldsSecret looks at every field, and at the registers and stacks, which have a code of their own.
func batchHoldsSecret(t *testing.T, b *batch.Batch) bool {
	t.Helper()
	var state batch.State
	content := []byte(b.String())
	for _, sample := range b.All() {
		if len(sample.State) == 0 {
			continue
		}
		arch := b.Series[sample.Series].Arch
		testfleet.Must(t, state.Decode(arch, sample.State))
		add := func(word uint64) {
			for i := range arch.WordBytes() {
				content = append(content, byte(word>>(8*i)))
			}
		}
		for _, register := range state.Values {
			add(register)
		}
		for offset := 0; offset < state.StackBytes(); offset += arch.WordBytes() {
			word, _ := state.Word(state.Values[arch.SP()] + uint64(offset))
			add(word)
		}
	}
	return isSecret(content)
}

// searchStore decodes every file of a store. It returns those that hold the secret, and counts all by their extension.
func searchStore(t *testing.T, store string) (holders []string, searched map[string]int) {
	t.Helper()
	searched = map[string]int{}
	testfleet.Must(t, filepath.WalkDir(store, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		testfleet.Must(t, err)
		holds := isSecret(content)
		switch searched[filepath.Ext(path)]++; filepath.Ext(path) {
		case ".parquet":
			holds = holds || isSecret([]byte(duckdb(t, "SELECT * FROM '"+path+"'")))
		case ".gz":
			reader, err := gzip.NewReader(bytes.NewReader(content))
			testfleet.Must(t, err)
			content, err = io.ReadAll(reader)
			testfleet.Must(t, err)
			holds = holds || isSecret(content)
		case ledger.BatchSuffix:
			b, err := batch.Decode(content)
			testfleet.Must(t, err)
			holds = holds || batchHoldsSecret(t, b)
		}
		if holds {
			holders = append(holders, strings.TrimPrefix(path, store))
		}
		return nil
	}))
	return holders, searched
}

func TestTheAgentSendsThroughTheHostAccountAndNoSecretIsStored(t *testing.T) {
	path, store := churner(t), t.TempDir()
	cluster := startNATS(t, "single.conf", 1)
	onFleet := func(args ...string) []string { return append(args, "--store", store, "--nats", cluster.url("worker")) }
	worker := startDaemon(t, program(t), nil, onFleet("worker", "--flush", "200ms", "--shards", "2", "--queue-size", "8MiB", "--inbox-size", "64MiB")...)
	worker.await("took")
	busy := startDaemon(t, path, nil, "60000")
	agent := startDaemon(t, program(t), nil, "agent", "--nats", cluster.url("host"), "--pid", strconv.Itoa(busy.process.Process.Pid),
		"--spool", t.TempDir(), "-F", "199", "--flush", "200ms", "--log-level", "debug")
	agent.await(`(?s)uploaded binary=churner.*msg=spooled.*msg=spooled`)
	agent.stop()
	busy.kill()
	audit(t, onFleet("--wait")...)
	if sent, stored := agent.await(`stopped samples=(\d+)`)[1], storedSamples(t, store); sent != stored {
		t.Errorf("%s samples were taken, and %s are stored", sent, stored)
	}
	wantChurnWhole(t, store)

	scrubbed := setAside(t, cluster, path)
	testfleet.Eventually(t, "a batch is parked, one is rejected, and the profile is written", func() bool {
		batches, _ := filepath.Glob(store + "/_*/*" + ledger.BatchSuffix)
		profiles, _ := filepath.Glob(store + "/pprof/latest/*.pb.gz")
		return len(batches) == scrubbed && len(profiles) > 0
	})
	worker.stop()
	if holders, searched := searchStore(t, store); len(holders) > 0 || searched[".parquet"] == 0 || searched[".gz"] == 0 || searched[ledger.BatchSuffix] != scrubbed {
		t.Errorf("of %v, the secret is in %q", searched, holders)
	}

	// The search must find it where it was not scrubbed.
	worker.start()
	unscrubbed := setAside(t, cluster, path, "--keep-stack-bytes")
	testfleet.Eventually(t, "the other batches are set aside", func() bool {
		batches, _ := filepath.Glob(store + "/_*/*" + ledger.BatchSuffix)
		return len(batches) == scrubbed+unscrubbed
	})
	worker.stop()
	if holders, _ := searchStore(t, store); len(holders) != unscrubbed {
		t.Errorf("without scrubbing, the secret is in %q", holders)
	}
}

// setAside has a real batch of a program parked and rejected, the two ways in which a store keeps stack words. It returns how many files that makes.
func setAside(t *testing.T, cluster *natsCluster, path string, flags ...string) int {
	t.Helper()
	busy, spool := startDaemon(t, path, nil, "60000"), t.TempDir()
	agent := startDaemon(t, program(t), nil, append([]string{
		"agent", "--server", fmt.Sprint("http://127.0.0.1:", testfleet.Port(t)), "--pid", strconv.Itoa(busy.process.Process.Pid),
		"--spool", spool, "-F", "997", "--flush", "300ms", "--no-upload", "--log-level", "debug",
	}, flags...)...)
	agent.await(`msg=spooled samples=\d\d`)
	agent.kill()
	busy.kill()
	b := slices.MaxFunc(spooledBatches(t, spool), func(a, b *batch.Batch) int { return a.Len() - b.Len() })
	b.Binaries[0].BuildId, b.Binaries[0].Uploading = "0123456789abcdef", true
	data, err := batch.Encode(b)
	testfleet.Must(t, err)
	host := testfleet.Connect(t, cluster.url("host"))
	subjects := []string{bus.BatchSubject(b.Producer), bus.BatchSubject([]byte{b.Producer[0] + 1})}
	for _, subject := range subjects {
		_, err = host.Request(subject, data, time.Minute)
		testfleet.Must(t, err)
	}
	return len(subjects)
}

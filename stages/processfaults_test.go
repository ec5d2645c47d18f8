package stages

import (
	"context"
	"errors"
	"hash/crc32"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/ingest"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
	"github.com/fleetprof/fleetprof/schemas/batch"
	"github.com/fleetprof/fleetprof/symbolize"
)

// lastBuildID is looked up after a batch's real binaries are open, and before they are read.
const lastBuildID = "feedfacefeedface"

// distantStore is a folder whose files must be fetched into the cache, as from S3.
type distantStore struct {
	store.Folder
	onLastLookUp func()
}

func (*distantStore) Local() bool { return false }

func (d *distantStore) List(ctx context.Context, folder string) iter.Seq2[store.Info, error] {
	if act := d.onLastLookUp; act != nil && strings.Contains(folder, lastBuildID) {
		d.onLastLookUp = nil
		act()
	}
	return d.Folder.List(ctx, folder)
}

func exampleBatch(t *testing.T) (first *batch.Batch) {
	_, err := ingest.ReadFile(t.Context(), testenv.Root("examples", "fleet", "arm64", "perf.data.zst"), ingest.Options{}, func(b *batch.Batch) error {
		if first == nil {
			first = b
		}
		return nil
	})
	testfleet.Must(t, err)
	return first
}

func distantProcessor(t *testing.T, cache string) (*Processor, *distantStore) {
	bucket := &distantStore{Folder: store.Folder(t.TempDir())}
	path, _ := exampleBinary(t)
	_, err := symbolize.Add(t.Context(), bucket, symbolize.Source{Path: path})
	testfleet.Must(t, err)
	symbolizer, err := symbolize.New(symbolize.Options{Store: bucket, Cache: cache})
	testfleet.Must(t, err)
	t.Cleanup(func() { symbolizer.Close() })
	return NewProcessor(symbolizer), bucket
}

func damageCache(t *testing.T, cache, pattern string, damage func(path string) error) {
	paths, _ := filepath.Glob(filepath.Join(cache, "*", pattern))
	if len(paths) == 0 {
		t.Fatalf("the cache has no %s", pattern)
	}
	for _, path := range paths {
		testfleet.Must(t, damage(path))
	}
}

func emptyFile(path string) error { return os.Truncate(path, 0) }

func TestFilesDamagedUnderABatch(t *testing.T) {
	b, cache := exampleBatch(t), t.TempDir()
	b.Binaries = append(b.Binaries, &batch.Binary{Path: "last", BuildId: lastBuildID})
	sound, _ := distantProcessor(t, cache)
	want, err := sound.Process(t.Context(), b, 0, aggregate.NewTally())
	if err != nil || want.NamedFrames <= want.Samples {
		t.Fatalf("%+v, %v", want, err)
	}
	for name, damage := range map[string]func(string) error{
		"emptied":   emptyFile,
		"cut short": func(path string) error { return os.Truncate(path, 100) },
		"deleted":   os.Remove,
		"zeroed": func(path string) error {
			data, err := os.ReadFile(path)
			clear(data[len(data)/100:])
			return errors.Join(err, os.WriteFile(path, data, 0o600))
		},
	} {
		for _, pattern := range []string{"file-*", "index*"} {
			t.Run(name+" "+pattern, func(t *testing.T) {
				p, bucket := distantProcessor(t, cache)
				// This maps the index, and leaves the processor's own caches cold.
				_, id := exampleBinary(t)
				module, err := p.builds.symbolizer.Module(t.Context(), id, "")
				testfleet.Must(t, err)
				module.Frames(nil, 0)
				module.Release()

				bucket.onLastLookUp = func() { damageCache(t, cache, pattern, damage) }
				got, err := p.Process(t.Context(), b, 0, aggregate.NewTally())
				if diff := cmp.Diff(want, got); err != nil || diff != "" || bucket.onLastLookUp != nil {
					t.Errorf("%v (-want +got):\n%s", err, diff)
				}
			})
		}
	}
}

func TestOnlyAPanicOverSoundFilesIsPoison(t *testing.T) {
	b, cache := exampleBatch(t), t.TempDir()
	p, _ := distantProcessor(t, cache)
	err := p.withWorkspace(t.Context(), b, func(ws *workspace) error {
		damageCache(t, cache, "file-*", emptyFile)
		for _, binary := range ws.binaries {
			if binary.build != nil {
				code, _, _ := binary.build.module.Files()
				crc32.ChecksumIEEE(code)
			}
		}
		return nil
	})
	if !errors.Is(err, errFileFault) || errors.Is(err, ErrPoison) {
		t.Errorf("a memory fault gave %v", err)
	}
	if err := p.withWorkspace(t.Context(), b, func(*workspace) error { panic("a bad batch") }); !errors.Is(err, ErrPoison) {
		t.Errorf("a panic gave %v", err)
	}
}

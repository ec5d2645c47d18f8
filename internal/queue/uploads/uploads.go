// Package uploads owns the receiving of symbol files from hosts: saying which the
// store lacks, and verifying and storing those that come over HTTP or through the inbox in NATS.
package uploads

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/fleetprof/fleetprof/internal/queue/bus"
	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/scratch"
	"github.com/fleetprof/fleetprof/internal/store/soundness"
	"github.com/fleetprof/fleetprof/symbolize"
)

func sourceOf(offer bus.Offer) symbolize.Source {
	return symbolize.Source{
		BuildID: offer.BuildID, Kind: symbolize.Kind(offer.Kind), Name: offer.Name,
		Content: symbolize.Content(offer.Content), Detail: offer.Detail, Hash: offer.Hash,
	}
}

// Missing says for each offer whether it would add anything to the store.
func Missing(ctx context.Context, bucket store.Bucket, offers []bus.Offer) ([]bool, error) {
	if len(offers) > bus.MaxOffers {
		return nil, fmt.Errorf("%w: %d files in one question, limit %d", symbolize.ErrRejected, len(offers), bus.MaxOffers)
	}
	missing := make([]bool, len(offers))
	for i, offer := range offers {
		held, err := symbolize.Held(ctx, bucket, offer.BuildID)
		held = slices.DeleteFunc(held, func(s symbolize.Stored) bool {
			return soundness.File{Key: s.Key, Hash: s.Hash, Size: s.Size, Modified: s.Modified}.ProvesDamaged(ctx, bucket)
		})
		switch {
		case errors.Is(err, symbolize.ErrNotFound): // It is no build ID, so nothing could be stored under it.
		case err != nil:
			return nil, err
		case offer.Hash == "":
			missing[i] = !held.Content().Has(symbolize.ContentCode)
		default:
			missing[i] = held.Lacks(sourceOf(offer))
		}
	}
	return missing, nil
}

// Store checks that what fill writes is the file that was offered, and adds it to the symbol store.
// received tells how many compressed bytes have come so far. An error that matches [symbolize.ErrRejected] is the file's fault.
func Store(ctx context.Context, bucket store.Bucket, offer bus.Offer, received func() int64, fill func(io.Writer) error) (added bool, err error) {
	file, err := scratch.Create()
	if err != nil {
		return false, err
	}
	defer file.Close()
	source := sourceOf(offer)
	source.Path = scratch.Path(file)
	if source.Name = fmt.Sprintf("%.200s", source.Name[strings.LastIndexByte(source.Name, '/')+1:]); source.Name == "" {
		source.Name = "upload"
	}
	if err := fill(&validatingWriter{to: file, source: source, received: received}); err != nil {
		return false, err
	}
	if added, err = symbolize.Add(ctx, bucket, source); errors.Is(err, symbolize.ErrRejected) {
		reason := strings.TrimPrefix(err.Error(), symbolize.ErrRejected.Error()+": ")
		err = fmt.Errorf("%w: %s", symbolize.ErrRejected, strings.ReplaceAll(reason, source.Path, source.Name))
	}
	return added, err
}

package ledger

import "context"

// Overtaken reports whether an attempt at a commit is out of date: another attempt at it has won, or a later commit has.
func (l *Ledger) Overtaken(ctx context.Context, index int, number uint64, attempt string) (bool, error) {
	h, err := shard{l, index}.readHead(ctx)
	return h.Number > number || h.Number == number && h.Attempt != attempt, err
}

// Queued returns how many batches a shard's stream holds. Unlike [Ledger.Status] it does not read the store.
func (l *Ledger) Queued(ctx context.Context, index int) (uint64, error) {
	stream, err := l.js.Stream(ctx, batchStream(index))
	if err != nil {
		return 0, err
	}
	return stream.CachedInfo().State.Msgs, nil
}

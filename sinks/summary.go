package sinks

import (
	"bytes"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"

	"github.com/fleetprof/fleetprof/internal/table/summary"
)

// A file under minSummarizedBytes is read as quickly as a summary, and none spends more than one part in summaryShare on it.
const (
	minSummarizedBytes = 16 << 10
	summaryShare       = 8
)

// writeSummary follows the last row group with the summary, where that pays, and notes its place in the metadata.
func (p *Parquet) writeSummary(metadata map[string]string) error {
	delete(metadata, summary.Key)
	if p.summary == nil || p.written < minSummarizedBytes {
		return nil
	}
	record := p.summary.Record(p.schema, p.footer.NumRows)
	if record == nil {
		return nil
	}
	var encoded bytes.Buffer
	if err := writeParquet(&encoded, record.Schema(), slices.Values([]arrow.Record{record})); err != nil || summaryShare*int64(encoded.Len()) > p.written {
		return err
	}
	metadata[summary.Key] = summary.Place(p.written, encoded.Bytes())
	return p.write(encoded.Bytes())
}

package columns

import (
	"iter"

	"github.com/apache/arrow/go/v17/arrow"
)

// A Writer makes a file of records.
type Writer interface {
	Add(arrow.Record) error
	Close(metadata map[string]string) error
}

// WriteAll adds records to a file and ends it. After an error the file is left without an end.
func WriteAll(file Writer, records iter.Seq[arrow.Record], metadata map[string]string) error {
	for record := range records {
		if err := file.Add(record); err != nil {
			return err
		}
	}
	return file.Close(metadata)
}

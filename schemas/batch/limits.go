package batch

// Version is the format version that this package writes, and the latest that it reads.
const Version = 1

// Limits on one batch. A producer starts another batch before it reaches one.
// [Batch.Validate] also checks those on the rows that a batch becomes.
const (
	// MaxEncodedBytes leaves room for headers under the 1 MiB that NATS allows.
	MaxEncodedBytes = 900 << 10
	// MaxDecodedBytes bounds what a batch may decompress to.
	MaxDecodedBytes = 8 << 20
	// MaxSamples bounds the entries of each column.
	MaxSamples = 1 << 16
	// MaxEntries bounds the series, labels, mappings, locations, lines, symbols and
	// runtime sites together. Each takes far more memory than bytes on the wire.
	MaxEntries = 1 << 18
	// MaxDepth bounds the frames, the runtime frames, the branches and the edges of one sample.
	MaxDepth = 4096
	// MaxInlineDepth bounds the lines of one location.
	MaxInlineDepth = 256
	// MaxStackBytes is the largest stack copy that the kernel makes.
	MaxStackBytes = 64 << 10
	// MaxLabels bounds the text labels of a series, and likewise its numeric labels.
	MaxLabels = 128
	// MaxLabelBytes bounds a label's key or value, and the names in a series.
	MaxLabelBytes = 4096
	// MaxBuildIDBytes bounds a build ID before it is written in hexadecimal.
	MaxBuildIDBytes = 100
)

// ProducerBytes is the length of a producer's identity.
const ProducerBytes = 16

// SampleLabelUnit is the unit of a numeric label that only marks the text label of the same key.
// A gauge is averaged for each source: one service, host, process and set of labels. A marked
// label, such as a request's ID, belongs to some samples of a snapshot, and is no part of the source.
const SampleLabelUnit = "sample_label"

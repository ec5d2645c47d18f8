package columns

// Bounds on a stored record, which becomes one row group. They hold writing it to some tens of megabytes.
const (
	MaxRows     = 1 << 18
	MaxCodeRows = 1 << 17
	// MaxFrames counts the frames of every row, as a reader of whole lists gets them.
	MaxFrames = 1 << 22
	// MaxDistinctFrames and MaxFoldedBytes count each run of equal stacks once.
	MaxDistinctFrames = 1 << 19
	MaxFoldedBytes    = 12 << 20
	// MaxEntries bounds the labels and comments, which each row repeats.
	MaxEntries = 1 << 20
	// MinSectionRows is the size from which a record ends with its service and event, so that readers can skip it.
	MinSectionRows = 1 << 13
	// MinSectionFrames does the same for fewer rows with many distinct stacks, which are as dear to read.
	MinSectionFrames = 1 << 15
)

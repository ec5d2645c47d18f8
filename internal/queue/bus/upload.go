package bus

import "strconv"

// Limits on uploads of symbol files.
const (
	// ChunkBytes is how much of a file one message holds, before compression.
	ChunkBytes = 512 << 10
	// MaxFileBytes is above the largest debug files that are built in one piece.
	MaxFileBytes = 16 << 30
	// MaxOffers bounds the files of one question or upload.
	MaxOffers = 1024
)

// Offer describes a file that a host has. Only BuildID is required; without a
// Hash it stands for the binary, whatever symbols that has. The other fields are those of symbolize.Source.
type Offer struct {
	BuildID string `json:"build_id"`
	Kind    string `json:"kind,omitempty"`
	Name    string `json:"name,omitempty"`
	Content uint8  `json:"content,omitempty"`
	Detail  uint64 `json:"detail,omitempty"`
	Hash    string `json:"hash,omitempty"`
}

// Answer says for each offer whether the store lacks it.
type Answer struct {
	Missing []bool `json:"missing"`
	// MaxBytes bounds one upload after compression. Zero is no bound.
	MaxBytes int64 `json:"max_bytes,omitempty"`
}

// Upload lists the files that belong to one build ID, in the order in which to store them.
type Upload struct {
	Version int            `json:"version"`
	Files   []UploadedFile `json:"files"`
}

// UploadVersion is the version of [Upload] that this release writes and reads.
const UploadVersion = 1

// UploadedFile is a file whose chunks are in the inbox, each a zstd frame.
type UploadedFile struct {
	Offer
	Size int64 `json:"size"`
	// SHA256 is in hexadecimal.
	SHA256 string `json:"sha256"`
}

// ChunkSubject names a chunk by its file's content, so that a thousand hosts uploading one file take the room of one.
func ChunkSubject(sha256 string, index int64) string {
	return Inbox + "chunk." + sha256 + "." + strconv.FormatInt(index, 10)
}

// ChunkSubjects matches all chunks of a file.
func ChunkSubjects(sha256 string) string { return Inbox + "chunk." + sha256 + ".*" }

// UploadSubject takes an [Upload] as JSON, after its chunks. tag tells different uploads for one build ID apart.
func UploadSubject(buildID, tag string) string { return Inbox + "done." + buildID + "." + tag }

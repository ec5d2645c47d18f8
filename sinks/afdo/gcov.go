package afdo

// The gcov layout. Integers are little-endian, and nothing is padded.
// A string is a u32 length that counts the final NUL, then those bytes.
//
//	"adcg"  u32 version  u32 0
//	tagSummary    5 x u64  u64 n  n x {u32 cutoff  u64 count  u64 positions}     version 3
//	tagNames      u32 words  [u32 n  n x file]  u32 n  n x {name  [u32 file]}    [version 3]
//	tagFunctions  u32 words  u32 n  n x {u64 head  [u64 timestamp]  instance}
//	tagModules    u32 words  u32 0
//	tagWorkingSet u32 words  128 x {u32 0  u64 0}
//
//	instance = u32 name  u32 positions  u32 callsites
//	           positions x {u32 location  u32 n  u64 count  n x {u32 7  u64 name  u64 count}}
//	           callsites x {u32 location  instance}
//
// Producers disagree about the word counts and GCC ignores them, so they are written but never read.
const (
	gcovMagic = "adcg"

	tagSummary    = 0xa8000000
	tagNames      = 0xaa000000
	tagFunctions  = 0xac000000
	tagModules    = 0xae000000
	tagWorkingSet = 0xaf000000

	unknownFile       = 0xffffffff
	indirectCallKind  = 7
	workingSetBytes   = 128 * 12
	summaryHeadBytes  = 5 * 8
	summaryRowBytes   = 4 + 8 + 8
	minStringBytes    = 4
	minInstanceBytes  = 3 * 4
	minPositionBytes  = 4 + 4 + 8
	targetRecordBytes = 4 + 8 + 8
)

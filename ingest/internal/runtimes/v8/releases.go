package v8

// release holds the offsets that V8's symbols leave out, or give for the wrong class.
type release struct {
	// A stream is the object that holds instructions. Without streamCode, that is the Code object itself.
	streamHeader, streamCode uint64

	codeDeoptimization, codePositions, codeStart, codeFlags, codeSize uint64
	// These index optimized code's deoptimization data.
	deoptimizationLiterals, deoptimizationShared, deoptimizationInlinings int32

	// functionCode is 0 where a closure has only an index into a table that we cannot find.
	functionCode              uint64
	sharedScope, sharedScript uint64
	bytecodeTable             uint64
	// Without scopeStart, a function's start follows its names.
	scopeFlags, scopeStart, scopeNames uint64
}

// releases is by V8's major and minor version, within which Node keeps its layout.
var releases = map[[2]uint64]release{
	{10, 2}: { // Node 18
		streamHeader:       128,
		codeDeoptimization: 16, codePositions: 24, codeFlags: 48, codeSize: 40,
		deoptimizationLiterals: 2, deoptimizationShared: 6, deoptimizationInlinings: 7,
		functionCode: 48, sharedScope: 16, sharedScript: 32, bytecodeTable: 32,
		scopeFlags: 12, scopeNames: 32,
	},
	{11, 3}: { // Node 20
		streamHeader: 16, streamCode: 8,
		codeDeoptimization: 16, codePositions: 24, codeStart: 40, codeFlags: 48, codeSize: 56,
		deoptimizationLiterals: 2, deoptimizationShared: 6, deoptimizationInlinings: 7,
		functionCode: 48, sharedScope: 16, sharedScript: 32, bytecodeTable: 32,
		scopeFlags: 12, scopeNames: 32,
	},
	{12, 4}: { // Node 22
		streamHeader: 32, streamCode: 8,
		codeDeoptimization: 8, codePositions: 16, codeStart: 40, codeFlags: 48, codeSize: 52,
		deoptimizationLiterals: 2, deoptimizationShared: 6, deoptimizationInlinings: 7,
		functionCode: 24, sharedScope: 16, sharedScript: 32, bytecodeTable: 24,
		scopeFlags: 12, scopeNames: 32,
	},
	{13, 6}: { // Node 24
		streamHeader: 32, streamCode: 8,
		codeDeoptimization: 8, codePositions: 16, codeStart: 40, codeFlags: 52, codeSize: 56,
		deoptimizationLiterals: 3, deoptimizationShared: 7, deoptimizationInlinings: 8,
		sharedScope: 24, sharedScript: 40, bytecodeTable: 24,
		scopeFlags: 8, scopeStart: 32, scopeNames: 48,
	},
}

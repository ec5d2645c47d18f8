package stages

import (
	"context"
	"errors"
	"fmt"

	"github.com/fleetprof/fleetprof/schemas/batch"
)

// maxFileFaults bounds the attempts at a batch whose files keep failing. The error then passes to the caller.
const maxFileFaults = 3

// errFileFault marks a failure that lies with a mapped symbol or cache file, never with the batch.
var errFileFault = errors.New("a symbol file was cut short or overwritten while it was read")

// withSoundFiles is withLane, repeated with the files opened anew if one of them fails.
func (p *Processor) withSoundFiles(ctx context.Context, b *batch.Batch, work func(*lane) error) error {
	for attempt := 1; ; attempt++ {
		if err := p.withLane(ctx, b, work); !errors.Is(err, errFileFault) || attempt == maxFileFaults {
			return err
		}
	}
}

// checkIntact is needed even when nothing failed: the unwinder takes a fault for the end of a stack, and wrong bytes raise none.
func checkIntact(binaries []openBinary) error {
	for _, binary := range binaries {
		if binary.build != nil && !binary.build.module.Intact() {
			return fmt.Errorf("%w: build ID %s", errFileFault, binary.BuildId)
		}
	}
	return nil
}

// blame turns a panic into an error. It is the batch's only if it was no memory fault and all files are sound.
func blame(cause any, binaries []openBinary) error {
	_, filesAtFault := cause.(interface{ Addr() uintptr })
	for _, binary := range binaries {
		if binary.build != nil && !binary.build.module.Verify() {
			filesAtFault = true
		}
	}
	if filesAtFault {
		return fmt.Errorf("%w: %v", errFileFault, cause)
	}
	return fmt.Errorf("%w: %v", ErrPoison, cause)
}

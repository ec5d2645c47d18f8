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

// withIntactFiles is withWorkspace, repeated with the files opened anew if one of them fails.
func (p *Processor) withIntactFiles(ctx context.Context, b *batch.Batch, work func(*workspace) error) error {
	for attempt := 1; ; attempt++ {
		if err := p.withWorkspace(ctx, b, work); !errors.Is(err, errFileFault) || attempt == maxFileFaults {
			return err
		}
	}
}

// checkIntact fails if a mapped file has changed. It is needed even after success: the unwinder
// takes a memory fault for the end of a stack, and overwritten bytes cause no fault at all.
func checkIntact(binaries []openBinary) error {
	for _, binary := range binaries {
		if binary.build != nil && !binary.build.module.Intact() {
			return fmt.Errorf("%w: build ID %s", errFileFault, binary.BuildId)
		}
	}
	return nil
}

// panicToError turns a panic into an error. The error is [ErrPoison] only if the panic
// was no memory fault and all mapped files are intact.
func panicToError(cause any, binaries []openBinary) error {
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

package derive

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/autofdo/kernel"
	"github.com/fleetprof/fleetprof/symbolize"
)

// nowhere is an address in no function. In a module, 0 is that of the first.
const nowhere = ^uint64(0)

var errKernelNotCounted = fmt.Errorf("no samples of this kernel or module were counted; a store counts them only if the event is for the kernel alone, as cycles:k is, "+
	"or with --label %s=%s, and a capture must hold its build ID", kernel.Label, kernel.LabelValue)

// kernelBase says where the offsets of a row count from, if it is one of the kernel or a module.
// They hold for every boot, wherever KASLR put the code.
type kernelBase struct {
	isKernel bool
	// anchor is the symbol at offset 0, if the recorder named it.
	anchor string
}

func kernelBaseOf(row *aggregate.CodeRow) (base kernelBase) {
	base.anchor, base.isKernel = kernel.Anchor(row.Binary)
	return base
}

// addresses returns the ELF addresses of a row.
func (b *binary) addresses(key rowKey) (address, target uint64, err error) {
	if !key.isKernel {
		return b.address(key, key.address), b.address(key, key.target), nil
	}
	start, err := b.kernelStart(key.anchor)
	if key.kind == aggregate.CodeBranch && key.address == 0 { // It came from another binary.
		return nowhere, start + key.target, err
	}
	return start + key.address, start + key.target, err
}

func (b *binary) isModule() bool { return b.images[0].Type == elf.ET_REL }

// kernelStart returns the ELF address of offset 0.
func (b *binary) kernelStart(anchor string) (uint64, error) {
	if b.isModule() {
		if b.images[0].HasUnplacedCode() {
			return 0, errors.New("its .plt comes before its code, whose place therefore only the kernel's loader knows; build it into the kernel")
		}
		return 0, nil
	}
	if anchor != "" {
		if start := b.symbolAddress(anchor); start != 0 {
			return start, nil
		}
		return 0, fmt.Errorf("it has no symbol %s, which the samples count from; give the vmlinux with its symbols", anchor)
	}
	text, stext := b.symbolAddress("_text"), b.symbolAddress("_stext")
	if start := cmp.Or(text, stext); start != 0 && start == cmp.Or(stext, text) {
		return start, nil
	}
	return 0, errors.New("the samples do not say where the kernel lay; record as root, with the sysctl kernel.kptr_restrict below 2")
}

// symbolAddress returns the address of a symbol of any type, or 0.
func (b *binary) symbolAddress(name string) uint64 {
	address, _ := b.findSymbol(name)
	return address
}

type foundSymbol struct {
	address uint64
	found   bool
}

// findSymbol searches the symbol tables once for each name.
func (b *binary) findSymbol(name string) (address uint64, found bool) {
	symbol, known := b.searched[name]
	if known {
		return symbol.address, symbol.found
	}
	for _, image := range b.images {
		table, _ := image.SymbolTable(elf.SHT_SYMTAB) // A damaged one is empty.
		for i := 0; i < table.Len() && !symbol.found; i++ {
			if table.Name(i) == name {
				symbol = foundSymbol{table.At(i).Value, true}
			}
		}
	}
	if b.searched == nil {
		b.searched = map[string]foundSymbol{}
	}
	b.searched[name] = symbol
	return symbol.address, symbol.found
}

// familyOf is that of a producer, unless the binary was built with -enable-fs-discriminator, as kernels are.
// Only a symbol tells of that.
func (b *binary) familyOf(producer string) family {
	f := familyOf(producer)
	if f == llvm {
		if _, found := b.findSymbol("__llvm_fs_discriminator__"); found {
			return llvmFlowSensitive
		}
	}
	return f
}

// settleArchs takes the architecture from the file where rows cannot be trusted with it:
// theirs is that of the sampled task, which may be narrower than its kernel's, and a trace has none.
func settleArchs(ctx context.Context, symbolizer *symbolize.Symbolizer, builds []*Build) {
	for _, build := range builds {
		if _, isKernel := kernel.Anchor(build.Path); !isKernel && build.Arch != "" {
			continue
		}
		if module, err := symbolizer.Module(ctx, build.BuildID, build.Path); err == nil { // Opening the binary reports any error.
			build.Arch = module.Arch().Name()
			module.Release()
		}
	}
}

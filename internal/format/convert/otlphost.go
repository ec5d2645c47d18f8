package convert

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/fleetprof/fleetprof/internal/machine"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

// otlpArchs has the names of the semantic conventions, and those of uname.
var otlpArchs = func() map[string]batch.Arch {
	byName := map[string]batch.Arch{}
	for _, arch := range machine.All {
		for _, name := range arch.OTLPNames {
			byName[name] = batch.Arch(arch.ID)
		}
	}
	return byName
}()

// archSigns are the kernel's entry points and the file names that only one architecture has.
var archSigns = []struct {
	arch           batch.Arch
	function, file *regexp.Regexp
}{
	{
		batch.Arch_ARCH_X86_64,
		regexp.MustCompile(`^(entry_SYSCALL_64|do_syscall_64|x64_sys_call|__x64_sys_|asm_sysvec_|asm_exc_|asm_common_interrupt|secondary_startup_64|common_startup_64)`),
		regexp.MustCompile(`x86[-_]64(-linux-|\.so)`),
	},
	{batch.Arch_ARCH_ARM64, regexp.MustCompile(`^(el0t?_(64_)?(sync|svc|irq)|el1h_64_|do_el0_svc|__arm64_sys_)`), regexp.MustCompile(`aarch64(-linux-|\.so)`)},
	{batch.Arch_ARCH_ARM, regexp.MustCompile(`^ret_fast_syscall$`), regexp.MustCompile(`arm-linux-gnueabi|armhf\.so`)},
}

// evidentArch returns the architecture that the names of a message show, if they show just one.
func (d *dictionary) evidentArch() (found batch.Arch) {
	const enough = 256 // Many entries may share one long text.
	text := func(i int32) string { return d.text(i)[:min(len(d.text(i)), enough)] }
	for _, signs := range archSigns {
		shown := false
		for _, f := range d.FunctionTable {
			shown = shown || signs.function.MatchString(text(f.NameStrindex))
		}
		for _, m := range d.MappingTable {
			shown = shown || signs.file.MatchString(text(m.FilenameStrindex))
		}
		if shown && found != batch.Arch_ARCH_UNKNOWN {
			return batch.Arch_ARCH_UNKNOWN
		} else if shown {
			found = signs.arch
		}
	}
	return found
}

// otlpHost returns the best name that attributes give a host. The eBPF profiler gives none, so its address stands in.
func (t *Target) otlpHost(d *dictionary, labels map[string]string) string {
	address, _, _ := strings.Cut(labels["host.ip"], ",")
	host := cmp.Or(labels["host.name"], labels["host"], labels["k8s.node.name"], labels["host.id"], address)
	if host == "" && d.fromEBPF {
		return t.Sender
	}
	return host
}

// Package receivetest owns what tests send to the receivers. It uses other
// projects' clients, so only tests may import it.
package receivetest

import (
	"time"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"
)

// OTLP returns a request as the eBPF profiler makes it, built with OpenTelemetry's own package.
// The service has 3 samples of CPU time at 20 Hz, in "leaf" called from ELF address 0x401233 of /bin/app,
// and 4,608 allocated bytes.
func OTLP(service string, when time.Time) pprofileotlp.ExportRequest {
	all := pprofile.NewProfiles()
	d := all.Dictionary()
	text := func(s string) int32 {
		d.StringTable().Append(s)
		return int32(d.StringTable().Len() - 1)
	}
	attribute := func(key string, value any) int32 {
		a := d.AttributeTable().AppendEmpty()
		a.SetKeyStrindex(text(key))
		if err := a.Value().FromRaw(value); err != nil {
			panic(err)
		}
		return int32(d.AttributeTable().Len() - 1)
	}
	text("")
	d.AttributeTable().AppendEmpty()
	d.MappingTable().AppendEmpty()
	d.FunctionTable().AppendEmpty()
	d.LocationTable().AppendEmpty()
	d.StackTable().AppendEmpty()

	mapping := d.MappingTable().AppendEmpty()
	mapping.SetFilenameStrindex(text("/bin/app"))
	mapping.SetMemoryStart(0x401000)
	mapping.SetMemoryLimit(0x402000)
	mapping.SetFileOffset(0x1000)
	mapping.AttributeIndices().Append(attribute("process.executable.build_id.gnu", "abcd"), attribute("process.executable.build_id.htlhash", "1234"))
	d.FunctionTable().AppendEmpty().SetNameStrindex(text("leaf"))
	d.LocationTable().AppendEmpty().Lines().AppendEmpty().SetFunctionIndex(1)
	caller := d.LocationTable().AppendEmpty()
	caller.SetMappingIndex(1)
	caller.SetAddress(0x401233)
	d.StackTable().AppendEmpty().LocationIndices().Append(1, 2)

	resource := all.ResourceProfiles().AppendEmpty()
	resource.Resource().Attributes().PutStr("service.name", service)
	resource.Resource().Attributes().PutStr("host.name", "node-1")
	resource.Resource().Attributes().PutStr("container.id", "c1")
	profiles := resource.ScopeProfiles().AppendEmpty().Profiles()
	add := func(kind, unit string) (pprofile.Profile, pprofile.Sample) {
		p := profiles.AppendEmpty()
		p.SampleType().SetTypeStrindex(text(kind))
		p.SampleType().SetUnitStrindex(text(unit))
		p.SetTime(pcommon.NewTimestampFromTime(when))
		p.SetProfileID(pprofile.ProfileID{1})
		sample := p.Samples().AppendEmpty()
		sample.SetStackIndex(1)
		return p, sample
	}
	cpu, sample := add("samples", "count")
	cpu.PeriodType().SetTypeStrindex(text("cpu"))
	cpu.PeriodType().SetUnitStrindex(text("nanoseconds"))
	cpu.SetPeriod(1e9 / 20)
	sample.AttributeIndices().Append(attribute("thread.name", "worker"), attribute("thread.id", 42))
	for i := range 3 {
		sample.TimestampsUnixNano().Append(uint64(when.Add(time.Duration(i) * time.Second).UnixNano()))
	}
	_, sample = add("alloc_space", "bytes")
	sample.Values().Append(4096, 512)
	return pprofileotlp.NewExportRequestFromProfiles(all)
}

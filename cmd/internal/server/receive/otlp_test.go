package receive

import (
	"testing"

	"go.opentelemetry.io/collector/pdata/pprofile/pprofileotlp"

	"github.com/fleetprof/fleetprof/internal/testkit/receivetest"
	"github.com/fleetprof/fleetprof/schemas/batch"
)

func TestTheEBPFProfilerGetsAHostAndAnArch(t *testing.T) {
	s := newSink()
	request := func(function string, attributes map[string]any) pprofileotlp.ExportRequest {
		request := receivetest.OTLP("api", noon)
		d := request.Profiles().Dictionary()
		d.StringTable().SetAt(int(d.FunctionTable().At(1).NameStrindex()), function)
		if err := request.Profiles().ResourceProfiles().At(0).Resource().Attributes().FromRaw(attributes); err != nil {
			t.Fatal(err)
		}
		return request
	}
	want := func(host string, arch batch.Arch) {
		t.Helper()
		if series := s.last.Series[0]; series.Host != host || series.Arch != arch {
			t.Errorf("got %q and %v, want %q and %v", series.Host, series.Arch, host, arch)
		}
	}
	for _, c := range []struct {
		function   string
		attributes map[string]any
		host       string
		arch       batch.Arch
	}{
		{"do_syscall_64", nil, "192.0.2.1", batch.Arch_ARCH_X86_64},
		{"el0t_64_sync", map[string]any{"k8s.node.name": "n1", "host.id": "7"}, "n1", batch.Arch_ARCH_ARM64},
		{"do_syscall_64", map[string]any{"host.id": "7", "host.arch": "aarch64"}, "7", batch.Arch_ARCH_ARM64},
		{"main", map[string]any{"host.name": "h", "host.id": "7"}, "h", batch.Arch_ARCH_UNKNOWN},
	} {
		body, _ := request(c.function, c.attributes).MarshalProto()
		s.post(t, 200, "/v1development/profiles", body, "Content-Type", "application/x-protobuf")
		want(c.host, c.arch)
	}
	if _, err := pprofileotlp.NewGRPCClient(s.dial(t)).Export(t.Context(), request("asm_exc_page_fault", nil)); err != nil {
		t.Fatal(err)
	}
	want("127.0.0.1", batch.Arch_ARCH_X86_64)
}

func TestAFramesTypeGivesItsLanguage(t *testing.T) {
	s := newSink()
	for frameType, want := range map[string]string{"cpython": "[python]", "jvm": "[java]", "v8js": "[javascript]", "php": "[php]", "go": "/bin/app", "native": "/bin/app"} {
		request := receivetest.OTLP("api", noon)
		d := request.Profiles().Dictionary()
		d.StringTable().Append("profile.frame.type")
		attribute := d.AttributeTable().AppendEmpty()
		attribute.SetKeyStrindex(int32(d.StringTable().Len() - 1))
		attribute.Value().SetStr(frameType)
		for _, location := range d.LocationTable().All() {
			location.SetMappingIndex(1)
			location.AttributeIndices().Append(int32(d.AttributeTable().Len() - 1))
		}
		body, _ := request.MarshalProto()
		s.post(t, 200, "/v1development/profiles", body, "Content-Type", "application/x-protobuf")
		// A frame without a name keeps its binary, which may yet give it one.
		if b := s.last; b.Binaries[*b.Locations[0].Binary].Path != want || b.Binaries[*b.Locations[1].Binary].Path != "/bin/app" {
			t.Errorf("%s gives %v in %v", frameType, b.Locations, b.Binaries)
		}
	}
}

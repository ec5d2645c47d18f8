package ondemand

import (
	"io"

	"github.com/fleetprof/fleetprof/sinks/afdo"
)

// Control returns a profile that says nothing. A build with it shows what the flags gain by themselves.
func Control(format Format) *Profile {
	return &Profile{Summary: "an empty profile, as a control; do not release what is built with it", Write: func(w io.Writer) error {
		switch format {
		case BOLT:
			return nil
		case Format(afdo.LLVM):
			// clang knows the format by its first function, so there is one that no program has.
			_, err := io.WriteString(w, "fleetprof.control:0:0\n")
			return err
		default:
			return new(afdo.Profile).Write(w, afdo.Format(format))
		}
	}}
}

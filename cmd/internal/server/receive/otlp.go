package receive

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strings"

	collector "go.opentelemetry.io/proto/slim/otlp/collector/profiles/v1development"
	"google.golang.org/grpc/peer"

	"github.com/fleetprof/fleetprof/internal/format/convert"
)

const otlpService = "opentelemetry.proto.collector.profiles.v1development.ProfilesService"

// export takes all the profiles of a request, or none.
func (r *receiver) export(ctx context.Context, key string, body []byte, asJSON bool) (*collector.ExportProfilesServiceResponse, error) {
	warnings, err := r.upload(ctx, key, [][]byte{body}, func(t *convert.Target) error {
		data, err := plain(ctx, body, maxProfileBytes)
		if err != nil {
			return err
		}
		if sender, ok := peer.FromContext(ctx); ok {
			t.Sender, _, _ = net.SplitHostPort(sender.Addr.String()) // A Unix socket has no host.
		}
		return t.OTLP(data, asJSON)
	})
	response := new(collector.ExportProfilesServiceResponse)
	if len(warnings) > 0 { // With no profile rejected, the message is a warning.
		response.PartialSuccess = &collector.ExportProfilesPartialSuccess{ErrorMessage: strings.Join(warnings, "; ")}
	}
	return response, err
}

func (r *receiver) takeOTLP(w http.ResponseWriter, request *http.Request) error {
	body, err := readMessage(request)
	if err != nil {
		return err
	}
	ctx := request.Context()
	if address, err := netip.ParseAddrPort(request.RemoteAddr); err == nil {
		ctx = peer.NewContext(ctx, &peer.Peer{Addr: net.TCPAddrFromAddrPort(address)})
	}
	response, err := r.export(ctx, request.Header.Get(keyHeader), body, isJSON(request))
	if err == nil {
		writeMessage(w, request, http.StatusOK, response)
	}
	return err
}

// writeOTLPError answers with a Status message. Clients retry on 429 and 503, and never on 400.
func writeOTLPError(w http.ResponseWriter, request *http.Request, status int, err error) {
	if status == http.StatusUnprocessableEntity {
		status = http.StatusBadRequest
	}
	writeMessage(w, request, status, grpcStatus(err).Proto())
}

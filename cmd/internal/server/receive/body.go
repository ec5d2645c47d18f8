package receive

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/fleetprof/fleetprof/internal/format/unpack"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

// sent is a request's body. A failure to read it is the connection's, not the profile's.
type sent struct{ io.Reader }

func (s sent) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		// The cause is not wrapped, or an upload that broke off would pass for a capture that was cut short.
		err = refuse(http.StatusRequestTimeout, "reading the body: %s", err.Error())
	}
	return n, err
}

// checkEncoding allows the encodings that are told by their content anyway.
func checkEncoding(request *http.Request) error {
	switch encoding := strings.ToLower(request.Header.Get("Content-Encoding")); encoding {
	case "", "identity", "gzip", "x-gzip", "zstd":
		return nil
	default:
		return refuse(http.StatusUnsupportedMediaType, "the encoding %.20q is not known; use gzip, zstd or none", encoding)
	}
}

// readBody returns a body as it was sent, which may be compressed.
func readBody(request *http.Request) ([]byte, error) {
	if err := checkEncoding(request); err != nil {
		return nil, err
	}
	if request.ContentLength > maxProfileBytes {
		return nil, tooLarge()
	}
	return readAll(request.Context(), sent{request.Body}, maxProfileBytes)
}

func readAll(ctx context.Context, r io.Reader, limit int) ([]byte, error) {
	data, err := budget.ReadAll(ctx, io.LimitReader(r, int64(limit)+1))
	if err == nil && len(data) > limit {
		return nil, tooLarge()
	}
	return data, err
}

func tooLarge() error {
	return refuse(http.StatusRequestEntityTooLarge, "the request is over the limit of %d MiB once decompressed; send it in smaller parts", maxProfileBytes>>20)
}

// plain takes any compression off data, which must then fit the limit.
func plain(ctx context.Context, data []byte, limit int) ([]byte, error) {
	in, err := unpack.OpenCharged(ctx, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer in.Close()
	if !in.Compressed() && len(data) <= limit {
		return data, nil
	}
	if data, err = readAll(ctx, in, limit); err != nil && !errors.As(err, new(refusal)) {
		return nil, unpack.Explain(err)
	}
	return data, err
}

func mediaType(request *http.Request) (name string, parameters map[string]string) {
	name, parameters, _ = mime.ParseMediaType(request.Header.Get("Content-Type"))
	return name, parameters
}

func isJSON(request *http.Request) bool {
	name, _ := mediaType(request)
	return name == "application/json"
}

// readMessage returns a body that says it is a protobuf message, in binary or JSON form.
func readMessage(request *http.Request) ([]byte, error) {
	switch name, _ := mediaType(request); name {
	case "application/json", "application/proto", "application/protobuf", "application/x-protobuf":
		return readBody(request)
	default:
		return nil, refuse(http.StatusUnsupportedMediaType, "the content type %.40q is not known; use application/x-protobuf or application/json", name)
	}
}

// writeMessage answers in the form of the request.
func writeMessage(w http.ResponseWriter, request *http.Request, status int, message proto.Message) {
	marshal, name := proto.Marshal, "application/x-protobuf"
	if asked, _ := mediaType(request); asked == "application/proto" {
		name = asked
	} else if isJSON(request) {
		marshal, name = protojson.Marshal, asked
	}
	data, err := marshal(message)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", name)
	w.WriteHeader(status)
	_, _ = w.Write(data) // The client has gone.
}

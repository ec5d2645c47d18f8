package receive

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	_ "google.golang.org/grpc/encoding/gzip" // OTLP servers must accept it.
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/internal/limit/budget"
)

// call takes the bytes of a request, and its idempotency key if it has one.
type call func(ctx context.Context, key string, body []byte) (proto.Message, error)

func (r *receiver) grpcServer() *grpc.Server {
	server := grpc.NewServer(grpc.ForceServerCodecV2(rawRequests{}))
	server.RegisterService(r.service(otlpService, "Export", func(ctx context.Context, key string, body []byte) (proto.Message, error) {
		return r.export(ctx, key, body, false)
	}), nil)
	server.RegisterService(r.service(pushService, "Push", func(ctx context.Context, key string, body []byte) (proto.Message, error) {
		return new(emptypb.Empty), r.push(ctx, key, body, false)
	}), nil)
	return server
}

func (r *receiver) service(name, method string, take call) *grpc.ServiceDesc {
	handler := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		if err := decode(nil); err != nil {
			return nil, err
		}
		var response proto.Message
		body, err := ctx.Value(messageKey{}).(func() ([]byte, error))()
		if err == nil {
			response, err = take(ctx, strings.Join(metadata.ValueFromIncomingContext(ctx, keyHeader), ","), body)
		}
		if err != nil {
			r.Log.Warn("refused a request", "route", name, "error", err)
			return nil, grpcStatus(err).Err()
		}
		return response, nil
	}
	return &grpc.ServiceDesc{ServiceName: name, Methods: []grpc.MethodDesc{{MethodName: method, Handler: handler}}}
}

func grpcStatus(err error) *status.Status {
	code := codes.InvalidArgument
	if httpStatus := statusOf(err); mayRetry(httpStatus) {
		code = codes.Unavailable
	} else if httpStatus == http.StatusRequestEntityTooLarge {
		code = codes.ResourceExhausted // Without advice on when to retry, clients do not.
	}
	return status.New(code, safetext.Text(err.Error()))
}

// A message begins with a flag for compression, and its length in four bytes.
const prefixBytes = 5

type messageKey struct{}

// readingFirst reads the message of a call, and shows gRPC an empty one. gRPC itself
// would buffer all that a client sends and decompress it, before anything could be charged.
func readingFirst(calls http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		message, err := readCall(request.Context(), sent{request.Body})
		request = request.WithContext(context.WithValue(request.Context(), messageKey{}, func() ([]byte, error) { return message, err }))
		request.Body = io.NopCloser(bytes.NewReader(make([]byte, prefixBytes)))
		calls.ServeHTTP(w, request)
	})
}

func readCall(ctx context.Context, body io.Reader) ([]byte, error) {
	var prefix [prefixBytes]byte
	if _, err := io.ReadFull(body, prefix[:]); err != nil {
		return nil, fmt.Errorf("the call has no message: %w", err)
	}
	size := int64(binary.BigEndian.Uint32(prefix[1:]))
	if size > maxProfileBytes {
		return nil, tooLarge()
	}
	message, err := budget.ReadAll(ctx, io.LimitReader(body, size))
	switch {
	case err != nil:
		return nil, err
	case int64(len(message)) < size:
		return nil, errors.New("the call's message is cut short")
	case prefix[0] != 0:
		return plain(ctx, message, maxProfileBytes)
	}
	return message, nil
}

// rawRequests unmarshals nothing, since [readingFirst] has the request.
type rawRequests struct{}

func (rawRequests) Name() string { return "proto" }

func (rawRequests) Unmarshal(mem.BufferSlice, any) error { return nil }

func (rawRequests) Marshal(response any) (mem.BufferSlice, error) {
	data, err := proto.Marshal(response.(proto.Message))
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

// unlessGRPC serves a path that gRPC and another protocol share.
func unlessGRPC(calls, other http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if name, _ := mediaType(request); name == "application/grpc" || name == "application/grpc+proto" {
			calls.ServeHTTP(w, request)
		} else {
			other.ServeHTTP(w, request)
		}
	})
}

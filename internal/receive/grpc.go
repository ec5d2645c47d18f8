package receive

import (
	"context"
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

	"github.com/fleetprof/fleetprof/internal/clean"
)

// call takes the bytes of a request, and its idempotency key if it has one.
type call func(ctx context.Context, key string, body []byte) (proto.Message, error)

func (r *receiver) grpcServer() *grpc.Server {
	server := grpc.NewServer(grpc.ForceServerCodecV2(rawRequests{}), grpc.MaxRecvMsgSize(maxProfileBytes))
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
		var body []byte
		if err := decode(&body); err != nil {
			return nil, err
		}
		response, err := take(ctx, strings.Join(metadata.ValueFromIncomingContext(ctx, keyHeader), ","), body)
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
	return status.New(code, clean.Text(err.Error()))
}

// rawRequests leaves a request as bytes, so that its entries are counted before it is unmarshalled.
type rawRequests struct{}

func (rawRequests) Name() string { return "proto" }

func (rawRequests) Unmarshal(data mem.BufferSlice, into any) error {
	*into.(*[]byte) = data.Materialize()
	return nil
}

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

package s3store

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"

	"github.com/fleetprof/fleetprof/internal/store"
)

// idleConnections is about how many requests a query has under way. A new connection costs two round trips more.
const idleConnections = 128

// Open takes s3://BUCKET/PREFIX with the query parameters of gocloud.dev/blob/s3blob.
func Open(ctx context.Context, location string) (store.Bucket, error) {
	address, err := url.Parse(location)
	if err != nil || address.Host == "" || address.User != nil {
		return nil, errors.New("an S3 store is written s3://BUCKET/PREFIX?endpoint=URL&region=NAME, with its keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	query := address.Query()
	prefix := strings.Trim(address.Path+"/"+query.Get("prefix"), "/")
	if prefix != "" {
		prefix += "/"
	}
	query.Del("prefix")
	ownServer := query.Has("endpoint") || os.Getenv("AWS_ENDPOINT_URL") != "" || os.Getenv("AWS_ENDPOINT_URL_S3") != ""
	if ownServer {
		suitOwnServer(query)
	}
	settings, options, err := clientSettings(ctx, query)
	if err == nil && ownServer && settings.Region == "" { // Not in the URL, the environment or the profile.
		query.Set("region", "us-east-1")
		settings, options, err = clientSettings(ctx, query)
	}
	if err != nil {
		return nil, err
	}
	settings.HTTPSignerV4 = unsignedEncoding{settings.HTTPSignerV4}
	settings.AuthSchemes = nil // They hold the signer, and are made again.
	// Amazon answers 409 while another conditional write is under way. A retry learns who won.
	settings.Retryer = retry.AddWithErrorCodes(settings.Retryer, "ConditionalRequestConflict")
	if buildable, ok := settings.HTTPClient.(*awshttp.BuildableClient); ok {
		settings.HTTPClient = buildable.WithTransportOptions(func(transport *http.Transport) {
			transport.MaxIdleConns, transport.MaxIdleConnsPerHost = idleConnections, idleConnections
		})
	}
	client := s3.New(settings)
	blobs, err := s3blob.OpenBucket(ctx, client, address.Host, options)
	if err != nil {
		return nil, err
	}
	return &bucket{blob.PrefixedBucket(blobs, prefix), client, "s3://" + address.Host + "/" + prefix}, nil
}

// clientSettings returns what s3blob makes of a URL's parameters, the environment and the profile.
func clientSettings(ctx context.Context, query url.Values) (s3.Options, *s3blob.Options, error) {
	var opener s3blob.URLOpener
	blobs, err := opener.OpenBucketURL(ctx, &url.URL{Scheme: "s3", Host: "BUCKET", RawQuery: query.Encode()})
	if err != nil {
		return s3.Options{}, nil, err
	}
	var client *s3.Client
	blobs.As(&client)
	return client.Options(), &opener.Options, blobs.Close()
}

// suitOwnServer adds the defaults that servers other than Amazon's need.
func suitOwnServer(query url.Values) {
	if !query.Has("use_path_style") && !query.Has("s3ForcePathStyle") {
		query.Set("use_path_style", "true")
	}
	for _, name := range []string{"request_checksum_calculation", "response_checksum_validation"} {
		if !query.Has(name) {
			query.Set(name, "when_required")
		}
	}
}

// unsignedEncoding leaves Accept-Encoding out of a signature.
// Google Cloud Storage, like some proxies, rewrites that header before the signature is checked.
type unsignedEncoding struct{ signer s3.HTTPSignerV4 }

func (u unsignedEncoding) SignHTTP(ctx context.Context, keys aws.Credentials, request *http.Request, payloadHash, service, region string, at time.Time, options ...func(*v4.SignerOptions)) error {
	const header = "Accept-Encoding"
	if encoding := request.Header.Get(header); encoding != "" {
		request.Header.Del(header)
		defer request.Header.Set(header, encoding)
	}
	return u.signer.SignHTTP(ctx, keys, request, payloadHash, service, region, at, options...)
}

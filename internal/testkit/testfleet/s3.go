package testfleet

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/fleetprof/fleetprof/internal/store"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
)

// S3 starts SeaweedFS with a bucket, and returns its HOST:PORT.
// The test's process must hold dummy keys, so that the AWS library looks nowhere else.
func S3(t testing.TB) string {
	t.Helper()
	weed, folder := testenv.Program(t, "weed"), t.TempDir()
	if os.Getenv("AWS_ACCESS_KEY_ID") != "test" || os.Getenv("AWS_EC2_METADATA_DISABLED") != "true" {
		t.Fatal("set the dummy AWS keys first")
	}
	address := fmt.Sprint("127.0.0.1:", Port(t))
	args := []string{
		"server", "-s3", "-dir=" + folder, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0", "-s3.iam=false", "-s3.port.iceberg=0",
		"-s3.port=" + address[len("127.0.0.1:"):],
		"-s3.localSocket=" + filepath.Join(folder, "s"), "-filer.localSocket=" + filepath.Join(folder, "f"),
	}
	for _, port := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
		args = append(args, fmt.Sprintf("-%s=%d", port, Port(t)))
	}
	process := exec.Command(weed, args...)
	process.Dir, process.Env = folder, []string{"HOME=" + folder, "TMPDIR=" + folder, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_EC2_METADATA_DISABLED=true"}
	Must(t, process.Start())
	t.Cleanup(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})

	bucket, err := storeurl.Open(t.Context(), S3Store(address, "probe"))
	Must(t, err)
	Eventually(t, "SeaweedFS takes a write", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		return createBucket(ctx, address) && store.Put(ctx, bucket, "probe", make([]byte, 1<<16)) == nil
	})
	return address
}

func createBucket(ctx context.Context, address string) bool {
	request, _ := http.NewRequestWithContext(ctx, http.MethodPut, "http://"+address+"/profiles", nil)
	const emptyBodyHash = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	request.Header.Set("X-Amz-Content-Sha256", emptyBodyHash)
	keys := aws.Credentials{AccessKeyID: "test", SecretAccessKey: "test"}
	if v4.NewSigner().SignHTTP(ctx, keys, request, emptyBodyHash, "s3", "us-east-1", time.Now()) != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK || response.StatusCode == http.StatusConflict
}

// S3Store returns the URL of a store below a prefix, on the server at an address.
func S3Store(address, prefix string) string {
	return "s3://profiles/" + prefix + "?endpoint=http://" + address
}

// Package emulators starts fake-gcs-server and Azurite on loopback, for tests and benchmarks. scripts/tools installs them.
package emulators

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

const (
	// Bucket is the bucket or container that every server has.
	Bucket = "datasets"
	// AzureAccount is Azurite's only account.
	AzureAccount = "localaccount"
	// AzureKey is that account's key.
	AzureKey = "bG9jYWwtc2VjcmV0"
)

// Server is a running emulator.
type Server struct {
	// Root is the source that names its bucket.
	Root string
	URL  string
	PID  int
	// Env is the environment that points a client at an endpoint, such as a proxy in front of URL.
	Env   func(endpoint string) map[string]string
	Close func()
}

// GCS starts fake-gcs-server, which keeps its objects in memory and checks no credentials.
func GCS() (*Server, error) {
	s := &Server{Root: "gs://" + Bucket, Env: func(endpoint string) map[string]string { return map[string]string{"STORAGE_EMULATOR_HOST": endpoint} }}
	return s, s.start(func(port string) *exec.Cmd {
		return exec.Command("fake-gcs-server", "-scheme", "http", "-host", "127.0.0.1", "-port", port, "-backend", "memory", "-log-level", "error")
	}, func() error {
		reply, err := http.Post(s.URL+"/storage/v1/b", "application/json", strings.NewReader(`{"name":"`+Bucket+`"}`))
		if err == nil && reply.Body.Close() == nil && reply.StatusCode != http.StatusOK {
			err = errors.New(reply.Status)
		}
		return err
	})
}

// Azure starts Azurite, with its data under dir.
func Azure(dir string) (*Server, error) {
	connection := func(endpoint string) string {
		return fmt.Sprintf("AccountName=%s;AccountKey=%s;BlobEndpoint=%s/%[1]s", AzureAccount, AzureKey, endpoint)
	}
	s := &Server{Root: "az://" + Bucket, Env: func(endpoint string) map[string]string {
		return map[string]string{"AZURE_STORAGE_CONNECTION_STRING": connection(endpoint)}
	}}
	return s, s.start(func(port string) *exec.Cmd {
		cmd := exec.Command("azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", port, "--location", dir, "--silent", "--skipApiVersionCheck", "--disableTelemetry")
		cmd.Env = append(cmd.Environ(), "AZURITE_ACCOUNTS="+AzureAccount+":"+AzureKey)
		return cmd
	}, func() error {
		once := &container.ClientOptions{ClientOptions: azcore.ClientOptions{Retry: policy.RetryOptions{MaxRetries: -1}}}
		client, err := container.NewClientFromConnectionString(connection(s.URL), Bucket, once)
		if err == nil {
			_, err = client.Create(context.Background(), nil)
		}
		return err
	})
}

// start runs a program on a free port, and returns once it has made the bucket.
func (s *Server) start(command func(port string) *exec.Cmd, makeBucket func() error) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	_ = listener.Close()
	cmd := command(strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	if err := cmd.Start(); err != nil {
		return err
	}
	s.URL, s.PID = "http://"+listener.Addr().String(), cmd.Process.Pid
	s.Close = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if err = makeBucket(); err == nil {
			return nil
		}
	}
	s.Close()
	return fmt.Errorf("%s did not come up at %s: %w", cmd.Path, s.URL, err)
}

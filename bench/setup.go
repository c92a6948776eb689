package main

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/shardctl/shardctl/internal/testkit/s3server"
)

// publicBucket lets in the peers that fetch over plain HTTP.
const publicBucket = `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Principal":"*","Action":"s3:GetObject","Resource":"arn:aws:s3:::` + s3server.Bucket + `/*"}]}`

// start lays out the work folder, starts MinIO, and points every program that is started later at it alone.
func (b *bench) start() (stop func(), err error) {
	digest := crc32.NewIEEE()
	for _, photo := range b.photos {
		_, _ = digest.Write(photo)
	}
	if b.kept, err = filepath.Abs(filepath.Join(*workDir, fmt.Sprintf("%d-%08x", photoSet.size(), digest.Sum32()))); err != nil {
		return nil, err
	}
	b.dir = filepath.Join(b.kept, "scratch")
	if b.minio, err = s3server.MinIO(filepath.Join(b.kept, "minio")); err != nil {
		return nil, err
	}
	// Clients ask a proxy for everything but loopback. This one shows what a peer wanted, and refuses.
	outside := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		log.Printf("refused a request to %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	stop = func() { b.stopHosts(); outside.Close(); b.minio.Close() }
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "SLURM_") || name == "RANK" || name == "WORLD_SIZE" {
			_ = os.Unsetenv(name)
		}
	}
	env := map[string]string{
		"AWS_REGION": "us-east-1", "AWS_DEFAULT_REGION": "us-east-1", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"LITDATA_DISABLE_VERSION_CHECK": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1", "NO_ALBUMENTATIONS_UPDATE": "1",
		"SHARDCTL_CACHE": b.path("default-cache"),
	}
	for name, value := range map[string]string{"HTTP_PROXY": outside.URL, "HTTPS_PROXY": outside.URL, "NO_PROXY": "127.0.0.1,localhost"} {
		env[name], env[strings.ToLower(name)] = value, value
	}
	maps.Copy(env, s3server.Env(b.minio.URL))
	for name, value := range env {
		_ = os.Setenv(name, value) // the names are valid
	}
	client, err := b.minio.Client()
	if err == nil {
		err = errors.Join(client.SetBucketPolicy(context.Background(), s3server.Bucket, publicBucket), b.clear())
	}
	if err != nil {
		stop()
	}
	return stop, err
}

// clear removes what a measurement left, on disk, in the bucket and in this process.
func (b *bench) clear() error {
	debug.FreeOSMemory()
	_ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) // a program that we start inherits our peak resident size
	client, err := b.minio.Client()
	if err != nil {
		return err
	}
	ctx := context.Background()
	for object := range client.ListObjects(ctx, s3server.Bucket, minio.ListObjectsOptions{Recursive: true}) {
		err = errors.Join(err, object.Err)
		if object.Err == nil && !strings.HasPrefix(object.Key, keptPrefix) {
			err = errors.Join(err, client.RemoveObject(ctx, s3server.Bucket, object.Key, minio.RemoveObjectOptions{}))
		}
	}
	return errors.Join(err, os.RemoveAll(b.dir), os.MkdirAll(b.dir, 0o777))
}

// emptyCache is a folder that each call empties.
func (b *bench) emptyCache() (string, error) {
	dir := b.path("cache")
	return dir, errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o777))
}

// Command demo does the whole job against an S3 server of its own: it packs a folder of photos, or pictures that it
// draws, and reads them for two epochs as a training loop would.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/shardctl/shardctl/internal/testkit/pictures"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/s3"
	"github.com/shardctl/shardctl/writer"
)

const (
	dataset  = "s3://" + s3server.Bucket + "/train"
	stepTime = 40 * time.Millisecond
)

func main() {
	log.SetFlags(0)
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	scratch, err := os.MkdirTemp("", "shardctl-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	server, err := s3server.Embedded()
	if err != nil {
		return err
	}
	defer server.Close()
	store := s3.Options{Endpoint: server.URL, Anonymous: true}

	source := filepath.Join(scratch, "pictures")
	if len(args) > 0 {
		source = args[0]
	} else if err := draw(source); err != nil {
		return err
	}
	packed, err := writer.Pack(ctx, source, dataset, writer.Options{ShardSize: 64 << 20, S3: store})
	if err != nil {
		return err
	}
	fmt.Printf("packed %d samples into %d shards at %s (%.0f MB)\n", packed.Samples, packed.Shards, dataset, float64(packed.Bytes)/1e6)

	fmt.Printf("reading batches of 64, cropped to 224x224, with a pause of %v for each step\n", stepTime)
	r, err := reader.Open(ctx, dataset, reader.Options{Image: "random-resized-crop=224,flip", CacheDir: filepath.Join(scratch, "cache"), CacheSize: 2*packed.Bytes + 1<<20, WorldSize: 1, S3: store})
	if err != nil {
		return err
	}
	defer r.Close()
	for range 2 {
		for _, err := range r.Epoch(ctx) {
			if err != nil {
				return err
			}
			time.Sleep(stepTime)
		}
		s := r.Stats()
		fmt.Printf("epoch %d: %.0f images/s, %d bytes over the network, %.0f%% of the time spent waiting\n",
			s.Epoch+1, float64(s.Samples)/s.Elapsed.Seconds(), s.NetworkBytes, 100*s.Waited.Seconds()/s.Elapsed.Seconds())
	}
	return nil
}

func draw(dir string) error {
	photos, err := pictures.Load("", 50)
	if err != nil {
		return err
	}
	return pictures.Fill(dir, 2000, photos)
}

// Command train is a training loop without the model.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/shardctl/shardctl/reader"
)

func main() {
	if err := train(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context, source string) error {
	r, err := reader.Open(ctx, source, reader.Options{BatchSize: 256, Image: "random-resized-crop=224,flip"})
	if err != nil {
		return err
	}
	defer r.Close()
	for range 2 {
		for batch, err := range r.Epoch(ctx) {
			if err != nil {
				return err
			}
			images := batch.Tensors["image"] // uint8, valid until the loop moves on
			fmt.Println("epoch", batch.Epoch, "step", batch.Step, "images", images.Shape)
		}
	}
	return nil
}

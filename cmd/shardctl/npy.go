package main

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/reader"
)

// saveTensors writes a batch's tensors as NumPy files, and a mask of its padding if it has any.
func saveTensors(dir string, number int, batch *reader.Batch) error {
	if len(batch.Tensors) == 0 && len(batch.Valid()) > 0 {
		return usagef("--save writes decoded tensors, so it needs --image, --audio, or fields of numbers such as npy")
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	tensors := map[string]reader.Tensor{}
	maps.Copy(tensors, batch.Tensors)
	if valid, rows := len(batch.Valid()), len(batch.Samples); valid < rows {
		tensors["padding"] = reader.Tensor{DType: "bool", Shape: []int{rows}, Data: append(make([]byte, valid), slices.Repeat([]byte{1}, rows-valid)...)}
	}
	for name, tensor := range tensors {
		data, err := tensor.Download()
		if err != nil {
			return err
		}
		if tensor.DType == "bfloat16" {
			tensor.DType, data = "float32", widen(data)
		}
		// The members of an npz may have any name.
		file, err := os.Create(filepath.Join(dir, fmt.Sprintf("%06d.%s.npy", number, url.PathEscape(name))))
		if err != nil {
			return err
		}
		if _, err = file.Write(fields.NPYHeader(tensor.DType, tensor.Shape)); err == nil {
			_, err = file.Write(data)
		}
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// widen turns bfloat16, which NumPy lacks, into the float32 of the same value.
func widen(data []byte) (wide []byte) {
	for half := range slices.Chunk(data, 2) {
		wide = append(wide, 0, 0, half[0], half[1])
	}
	return wide
}

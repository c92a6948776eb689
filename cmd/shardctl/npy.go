package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shardctl/shardctl/reader"
)

// saveTensors writes a batch's tensors as NumPy files, and a mask of its padding if it has any.
func saveTensors(dir string, number int, batch *reader.Batch) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	tensors := maps.Clone(batch.Tensors)
	if valid, rows := len(batch.Valid()), len(batch.Samples); valid < rows {
		tensors["padding"] = reader.Tensor{DType: "bool", Shape: []int{rows}, Data: append(make([]byte, valid), slices.Repeat([]byte{1}, rows-valid)...)}
	}
	for name, tensor := range tensors {
		file, err := os.Create(filepath.Join(dir, fmt.Sprintf("%06d.%s.npy", number, name)))
		if err != nil {
			return err
		}
		if _, err = file.Write(npyHeader(tensor)); err == nil {
			_, err = file.Write(tensor.Data)
		}
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

func npyHeader(tensor reader.Tensor) []byte {
	const magic, alignment = "\x93NUMPY\x01\x00", 64
	descr := map[string]string{"bool": "|b1", "uint8": "|u1", "int64": "<i8", "float32": "<f4"}[tensor.DType]
	shape := strings.ReplaceAll(strings.Trim(fmt.Sprint(tensor.Shape), "[]"), " ", ", ")
	text := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s,), }", descr, shape)
	text += strings.Repeat(" ", alignment-1-(len(magic)+2+len(text))%alignment) + "\n"
	return append(binary.LittleEndian.AppendUint16([]byte(magic), uint16(len(text))), text...)
}

package joined

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/tarshard"
)

// A record is the length and the checksum of its body. That has the key, and then each field's name and data, all after
// their lengths.
const lengthBytes, headerBytes = 4, 8

var le = binary.LittleEndian

// recordSize takes the fields that are fetched, or nil for all.
func recordSize(sample catalog.Sample, fields []string) int64 {
	size := int64(headerBytes + lengthBytes + len(sample.Key))
	for _, member := range sample.Members {
		if fields == nil || slices.Contains(fields, member.Field) {
			size += int64(2*lengthBytes+len(member.Field)) + member.Size
		}
	}
	return size
}

func appendRecord(record []byte, key string, fields []tarshard.Field) []byte {
	add := func(data []byte) { record = append(le.AppendUint32(record, uint32(len(data))), data...) }
	record = append(record, make([]byte, headerBytes)...)
	add([]byte(key))
	for _, field := range fields {
		add([]byte(field.Name))
		add(field.Data)
	}
	le.PutUint32(record, uint32(len(record)-headerBytes))
	le.PutUint32(record[lengthBytes:], catalog.Checksum(0, record[headerBytes:]))
	return record
}

func readRecord(file io.ReaderAt, start, fileSize int64) (sample tarshard.Sample, err error) {
	header := make([]byte, headerBytes)
	if _, err := file.ReadAt(header, start); err != nil {
		return sample, err
	}
	size := int64(le.Uint32(header))
	if size < lengthBytes || size > fileSize-start-headerBytes {
		return sample, catalog.ErrChecksum
	}
	body := make([]byte, size)
	if _, err := file.ReadAt(body, start+headerBytes); err != nil {
		return sample, err
	}
	if catalog.Checksum(0, body) != le.Uint32(header[lengthBytes:]) {
		return sample, catalog.ErrChecksum
	}
	rest := bytes.NewBuffer(body)
	next := func() []byte { return rest.Next(int(le.Uint32(rest.Next(lengthBytes)))) }
	sample.Key = string(next())
	for rest.Len() > 0 {
		sample.Fields = append(sample.Fields, tarshard.Field{Name: string(next()), Data: next()})
	}
	return sample, nil
}

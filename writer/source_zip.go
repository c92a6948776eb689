package writer

import (
	"archive/zip"
	"cmp"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// zipTree is a zip archive. A file's stamp is its number.
type zipTree struct{ *zip.Reader }

func (in *intake) listZip(content *input, found *listing) (tree, error) {
	const encryptedFlag, bzip2Method = 1, 12
	archive, err := zip.NewReader(content, content.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, fmt.Errorf("not a zip file, or one that is cut short: %w", err)
	}
	archive.RegisterDecompressor(bzip2Method, func(r io.Reader) io.ReadCloser { return io.NopCloser(bzip2.NewReader(r)) })
	archive.RegisterDecompressor(zstd.ZipMethodWinZip, zstd.ZipDecompressor())
	t := zipTree{archive}
	var members []file
	var legacy tally
	names := cmp.Or(in.decoder("").Encoding, encoding.Encoding(charmap.CodePage437)) // the format's default
	for i, member := range archive.File {
		name := member.Name
		if !utf8.ValidString(name) {
			if name, _ = names.NewDecoder().String(name); in.opts.Encoding == "" { // what it cannot read is replaced
				legacy.add("%q", name)
			}
		}
		name = strings.ReplaceAll(name, `\`, "/") // as some Windows tools write
		f := file{memberPath(name), int64(min(member.UncompressedSize64, 1<<40)), uint64(i)}
		switch {
		case strings.HasSuffix(name, "/") || member.Mode().IsDir():
			found.addFolder(f.path)
		case member.Flags&encryptedFlag != 0:
			return nil, fmt.Errorf("%s is encrypted (extract the archive first)", name)
		case member.Mode()&fs.ModeSymlink != 0:
			target := make([]byte, min(f.size, catalog.MaxNameBytes))
			if err := t.read(context.Background(), f, target); err != nil {
				return nil, err
			}
			found.addSymlink(f.path, string(target))
		default:
			members = append(members, f)
		}
	}
	if legacy.count > 0 {
		in.warn("%s: names that are not UTF-8 are read as code page 437, which gives %v (if that is wrong, pass --encoding NAME, such as gbk or shift_jis)", in.name, &legacy)
	}
	return t, found.addMembers(members)
}

func (t zipTree) read(_ context.Context, f file, data []byte) error {
	const deflate64Method = 9
	if member := t.File[f.stamp]; member.Method == deflate64Method {
		raw, err := member.OpenRaw()
		if err == nil {
			err = compressed.Inflate64(data, raw)
		}
		if err != nil || crc32.ChecksumIEEE(data) != member.CRC32 {
			return fmt.Errorf("reading %s: %w", f.path, cmp.Or(err, zip.ErrChecksum))
		}
		return nil
	}
	member, err := t.File[f.stamp].Open()
	if errors.Is(err, zip.ErrAlgorithm) {
		return fmt.Errorf("%s is compressed by zip's method %d, which is not supported (extract the archive first)", f.path, t.File[f.stamp].Method)
	}
	if err == nil {
		err = errors.Join(readWhole(member, data), member.Close())
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", f.path, err)
	}
	return nil
}

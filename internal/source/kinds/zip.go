package kinds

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

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/dataset/naming"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// zipTree is a zip archive. A file's stamp is its number.
type zipTree struct{ *zip.Reader }

func listZip(in *source.Intake, content *source.Input, found *listing) (source.Tree, error) {
	const encryptedFlag, bzip2Method = 1, 12
	archive, err := zip.NewReader(content, content.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, fmt.Errorf("not a zip file, or one that is cut short: %w", err)
	}
	archive.RegisterDecompressor(bzip2Method, func(r io.Reader) io.ReadCloser { return io.NopCloser(bzip2.NewReader(r)) })
	archive.RegisterDecompressor(zstd.ZipMethodWinZip, zstd.ZipDecompressor())
	t := zipTree{archive}
	var members []source.File
	for i, member := range archive.File {
		name, err := decodeName(member.Name, in.Decoder())
		if err != nil {
			return nil, err
		}
		name = strings.ReplaceAll(name, `\`, "/") // as some Windows tools write
		f := source.File{Path: naming.MemberPath(name), Size: int64(min(member.UncompressedSize64, 1<<40)), Stamp: uint64(i)}
		switch {
		case strings.HasSuffix(name, "/") || member.Mode().IsDir():
			found.addFolder(f.Path)
		case member.Flags&encryptedFlag != 0:
			return nil, fmt.Errorf("%s is encrypted (extract the archive first)", name)
		case member.Mode()&fs.ModeSymlink != 0:
			target := make([]byte, min(f.Size, catalog.MaxNameBytes))
			if err := t.ReadFile(context.Background(), f, target); err != nil {
				return nil, err
			}
			found.addSymlink(f.Path, string(target))
		default:
			members = append(members, f)
		}
	}
	return t, found.addMembers(members)
}

// decodeName does not assume the format's code page 437, since Windows writes that of its own language.
func decodeName(name string, decoder text.Decoder) (string, error) {
	if utf8.ValidString(name) {
		return name, nil
	}
	decoded, err := decoder.ReadAll(strings.NewReader(name), len(name))
	if err != nil {
		return "", setting.Errorf("the name %q is neither UTF-8 nor in an encoding that {encoding} names (Windows writes cp437 or cp850 in the West, and else such as gbk or shift_jis)", name)
	}
	return decoded, nil
}

func (t zipTree) ReadFile(_ context.Context, f source.File, data []byte) error {
	const deflate64Method = 9
	if member := t.File[f.Stamp]; member.Method == deflate64Method {
		raw, err := member.OpenRaw()
		if err == nil {
			err = compressed.Inflate64(data, raw)
		}
		if err != nil || crc32.ChecksumIEEE(data) != member.CRC32 {
			return fmt.Errorf("reading %s: %w", f.Path, cmp.Or(err, zip.ErrChecksum))
		}
		return nil
	}
	member, err := t.File[f.Stamp].Open()
	if errors.Is(err, zip.ErrAlgorithm) {
		return fmt.Errorf("%s is compressed by zip's method %d, which is not supported (extract the archive first)", f.Path, t.File[f.Stamp].Method)
	}
	if err == nil {
		err = errors.Join(readWhole(member, data), member.Close())
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", f.Path, err)
	}
	return nil
}

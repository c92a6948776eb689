package writer

import (
	"archive/zip"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/charmap"

	"github.com/shardctl/shardctl/internal/dataset/catalog"
)

// zipTree is a zip archive. A file's stamp is its number.
type zipTree struct{ *zip.Reader }

func listZip(content *input, found *listing) (tree, error) {
	const encryptedFlag, bzip2Method = 1, 12
	archive, err := zip.NewReader(content, content.Size())
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, fmt.Errorf("not a zip file, or one that is cut short: %w", err)
	}
	archive.RegisterDecompressor(bzip2Method, func(r io.Reader) io.ReadCloser { return io.NopCloser(bzip2.NewReader(r)) })
	archive.RegisterDecompressor(zstd.ZipMethodWinZip, zstd.ZipDecompressor())
	t := zipTree{archive}
	var members []file
	for i, member := range archive.File {
		name := member.Name
		if !utf8.ValidString(name) {
			name, _ = charmap.CodePage437.NewDecoder().String(name) // the format's default, which has every byte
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
	return t, found.addMembers(members)
}

func (t zipTree) read(_ context.Context, f file, data []byte) error {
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

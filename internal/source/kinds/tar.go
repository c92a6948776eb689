package kinds

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/shardctl/shardctl/internal/codec/compressed"
	"github.com/shardctl/shardctl/internal/dataset/naming"
	"github.com/shardctl/shardctl/internal/source"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/tarshard"
)

// tarTree is a plain tar archive. A file's stamp is its offset.
type tarTree struct{ *source.Input }

var errCutShort = errors.New("the archive is cut short")

func listTar(in *source.Intake, content *source.Input, found *listing) (source.Tree, error) {
	content, err := inflate(in, content)
	if err == nil {
		err = scanTar(in, content, found)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF) && (content == nil || content.Size() >= tarshard.TrailerSize):
		return nil, errCutShort
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, tar.ErrHeader):
		return nil, setting.Errorf("not a zip or tar archive, or a damaged one (pass {from rows} for a table)")
	}
	return &tarTree{content}, err
}

// inflate puts a compressed archive in scratch, since its files are wanted in another order.
func inflate(in *source.Intake, content *source.Input) (*source.Input, error) {
	stream, isCompressed, err := compressed.NewReader(io.NewSectionReader(content, 0, content.Size()))
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if !isCompressed {
		return content, nil
	}
	inflated, err := in.CopyToScratch(stream, content.Version)
	if err == nil {
		in.Closers = append(in.Closers, inflated)
	}
	return inflated, err
}

func scanTar(in *source.Intake, content *source.Input, found *listing) error {
	var members []source.File
	archive, end := tar.NewReader(content), int64(0)
	for {
		header, err := archive.Next()
		offset, _ := content.Seek(0, io.SeekCurrent) // never fails
		if errors.Is(err, io.EOF) {
			if offset-end < tarshard.TrailerSize { // archive/tar reports a cut between two files as the end
				return io.ErrUnexpectedEOF
			}
			return errors.Join(checkPadding(content), found.addMembers(members))
		}
		if errors.Is(err, tar.ErrInsecurePath) {
			err = nil
		}
		if err = errors.Join(err, in.Ctx.Err()); err != nil {
			return err
		}
		name := naming.MemberPath(header.Name)
		end = offset
		switch {
		case header.Typeflag == tar.TypeGNUSparse || header.PAXRecords["GNU.sparse.major"]+header.PAXRecords["GNU.sparse.map"] != "":
			return fmt.Errorf("%s is a sparse file (extract the archive first)", name)
		case header.Typeflag == tar.TypeReg || header.Typeflag == tar.TypeCont:
			members, end = append(members, source.File{Path: name, Size: header.Size, Stamp: uint64(offset)}), offset+header.Size
		case header.Typeflag == tar.TypeDir:
			found.addFolder(name)
		case header.Typeflag == tar.TypeLink:
			found.links[name] = naming.MemberPath(header.Linkname)
		case header.Typeflag == tar.TypeSymlink:
			found.addSymlink(name, header.Linkname)
		case header.Typeflag != tar.TypeXGlobalHeader:
			found.leftOut[name] = true
		}
	}
}

func checkPadding(rest io.Reader) error {
	padding, err := io.ReadAll(io.LimitReader(rest, 4<<20))
	if len(bytes.TrimLeft(padding, "\x00")) > 0 {
		return errors.New("data follows the end-of-archive mark (were tars joined with cat? use tar --concatenate)")
	}
	return err
}

func (t *tarTree) ReadFile(_ context.Context, f source.File, data []byte) error {
	if n, err := t.ReadAt(data, int64(f.Stamp)); n < len(data) {
		return fmt.Errorf("reading %s: %w", f.Path, err)
	}
	return nil
}

package gcs

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/sys/crc32c"
	"github.com/shardctl/shardctl/store"
)

// An upload's parts are objects in a hidden folder, which Commit composes. A resumable upload would take them only one after
// another, and a later writer could not discard it.
const (
	maxSources = 32 // of one composition
	// uploadKey marks a composed object with its upload's ID, so that a lost reply is told from lost parts.
	uploadKey   = "shardctl-upload"
	contentType = "application/octet-stream"
)

// Put has the service check the data against its checksum.
func (b *bucket) Put(ctx context.Context, name string, data []byte) error {
	sum := binary.BigEndian.AppendUint32(nil, crc32c.Update(0, data))
	described, _ := json.Marshal(resource{Name: name, CRC32C: base64.StdEncoding.EncodeToString(sum)}) // plain values
	boundary := rand.Text()
	return b.call(ctx, request{
		method: http.MethodPost, path: "/upload" + b.objectsPath(), query: url.Values{"uploadType": {"multipart"}},
		header: http.Header{"Content-Type": {"multipart/related; boundary=" + boundary}},
		body: [][]byte{
			fmt.Appendf(nil, "--%s\r\nContent-Type: application/json\r\n\r\n%s\r\n--%[1]s\r\nContent-Type: %[3]s\r\n\r\n", boundary, described, contentType),
			data,
			fmt.Appendf(nil, "\r\n--%s--\r\n", boundary),
		},
	}, nil)
}

// Begin first discards unfinished uploads of the same object, which a killed process leaves and Google goes on billing.
func (b *bucket) Begin(ctx context.Context, name string) (store.Upload, error) {
	dir, base := path.Split(name)
	u := &upload{bucket: b, name: name, folder: dir + "." + base + ".parts", id: rand.Text()}
	if err := u.discard(ctx, ""); err != nil {
		return nil, err
	}
	return u, nil
}

type upload struct {
	bucket           *bucket
	name, folder, id string

	mu    sync.Mutex
	parts int
	// head is the object that the first of the parts have been composed to, and next is the part after those.
	head string
	next int
}

func (u *upload) partName(n int) string { return fmt.Sprintf("%s/%s-%06d", u.folder, u.id, n) }

func (u *upload) Put(ctx context.Context, n int, data []byte) error {
	u.mu.Lock()
	u.parts = max(u.parts, n+1)
	u.mu.Unlock()
	return u.bucket.Put(ctx, u.partName(n), data)
}

// Commit goes on from where its last try failed.
func (u *upload) Commit(ctx context.Context) error {
	if u.parts == 0 {
		return u.bucket.Put(ctx, u.name, nil)
	}
	for u.next < u.parts {
		var sources []resource
		if u.head != "" {
			sources = append(sources, resource{Name: u.head})
		}
		end := min(u.parts, u.next+maxSources-len(sources))
		for n := u.next; n < end; n++ {
			sources = append(sources, resource{Name: u.partName(n)})
		}
		target := u.name
		if end < u.parts {
			target = u.partName(end) + "-head"
		}
		if err := u.compose(ctx, target, sources); err != nil {
			return err
		}
		u.head, u.next = target, end
	}
	return u.discard(ctx, u.id) // an emulator leaves the sources
}

// compose has the service delete the sources itself, which spares them the bucket's soft deletion and its bill.
func (u *upload) compose(ctx context.Context, target string, sources []resource) error {
	err := u.bucket.call(ctx, jsonRequest(u.bucket.objectPath(target)+"/compose", map[string]any{
		"sourceObjects": sources, "deleteSourceObjects": true, "destination": resource{Type: contentType, Metadata: map[string]string{uploadKey: u.id}},
	}), nil)
	if err == nil {
		return nil
	}
	composed, lookErr := u.bucket.describe(ctx, target)
	if composed.Metadata[uploadKey] == u.id {
		return nil
	} else if _, isTransient := errors.AsType[*store.Transient](lookErr); isTransient {
		return lookErr
	}
	if _, lookErr = u.bucket.describe(ctx, sources[0].Name); errors.Is(lookErr, store.ErrNotFound) {
		return lookErr // a later writer has discarded the parts
	}
	return err
}

func (u *upload) Abort(ctx context.Context) error { return u.discard(ctx, u.id) }

// discard deletes the parts of the upload with an ID, or of all uploads of the object.
func (u *upload) discard(ctx context.Context, id string) error {
	var deleting errgroup.Group
	deleting.SetLimit(16)
	for part, err := range u.bucket.List(ctx, u.folder) {
		if err != nil {
			return err // before any deletion has begun
		}
		if strings.HasPrefix(path.Base(part.Name), id) {
			deleting.Go(func() error { return u.bucket.Delete(ctx, part.Name) })
		}
	}
	return deleting.Wait()
}

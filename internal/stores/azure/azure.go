// Package azure is the store.Store of Azure Blob Storage, on Microsoft's SDK. It finds the account and its credentials as
// the az command does.
package azure

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/stores/remote"
	"github.com/shardctl/shardctl/internal/sys/routine"
	"github.com/shardctl/shardctl/store"
)

// blobs is one container.
type blobs struct {
	name      string
	endpoint  string // the account's host and path, without secrets
	client    *container.Client
	transport *http.Transport
	hasWorked atomic.Bool // a request has succeeded, so the credentials were right
}

// Open returns the store under az://container. It sends no request.
func Open(root string, isAnonymous bool) (store.Store, error) {
	b := &blobs{name: strings.TrimPrefix(root, "az://"), transport: httpx.NewTransport()}
	if b.name == "" || strings.Trim(b.name, "abcdefghijklmnopqrstuvwxyz0123456789$-") != "" { // not repeated, as it may hold a secret
		return nil, errors.New("a container's name after az:// has only small letters, digits and dashes (the account is AZURE_STORAGE_ACCOUNT)")
	}
	return b, b.connect(isAnonymous)
}

func (b *blobs) URL(name string) string { return "az://" + b.name + "/" + name }

// Endpoint implements retry.Hosted.
func (b *blobs) Endpoint() string { return b.endpoint }

func (b *blobs) Close() error {
	b.transport.CloseIdleConnections()
	return nil
}

func valueOf[T any](field *T) (value T) {
	if field != nil {
		value = *field
	}
	return value
}

// versionOf trims an ETag, which has quotes in a header and none in a listing.
func versionOf(etag *azcore.ETag) string { return strings.Trim(string(valueOf(etag)), `"`) }

// isFolder tells the empty blobs that stand for folders in an account with a hierarchical namespace.
func isFolder(metadata map[string]*string) bool {
	for name, value := range metadata {
		if strings.EqualFold(name, "hdi_isfolder") {
			return strings.EqualFold(valueOf(value), "true")
		}
	}
	return false
}

func (b *blobs) Stat(ctx context.Context, name string) (store.Object, error) {
	reply, err := b.client.NewBlobClient(name).GetProperties(ctx, nil)
	if err = b.classify(ctx, err); err != nil {
		return store.Object{}, err
	} else if isFolder(reply.Metadata) {
		return store.Object{}, store.ErrNotFound
	}
	return store.Object{Name: name, Size: valueOf(reply.ContentLength), Version: versionOf(reply.ETag)}, nil
}

func (b *blobs) Get(ctx context.Context, name string, part store.Range) (io.ReadCloser, store.Object, error) {
	var raw *http.Response
	reply, err := b.client.NewBlobClient(name).DownloadStream(policy.WithCaptureResponse(ctx, &raw), &blob.DownloadStreamOptions{
		Range: blob.HTTPRange{Offset: part.Offset, Count: part.Length},
	})
	if err = b.classify(ctx, err); err != nil {
		return nil, store.Object{}, err
	}
	return remote.Body(reply.Body, raw.Header, store.Object{Name: name, Version: versionOf(reply.ETag)}, part)
}

func (b *blobs) List(ctx context.Context, folder string) iter.Seq2[store.Object, error] {
	return remote.List(ctx, folder, b.ListPage)
}

// ListPage implements retry.Pager.
func (b *blobs) ListPage(ctx context.Context, folder string, recursive bool, token string) (page []store.Object, next string, err error) {
	var prefix, marker *string
	if folder != "" {
		prefix = new(folder + "/")
	}
	if token != "" {
		marker = &token
	}
	var items []*container.BlobItem
	if recursive {
		reply, err := b.client.NewListBlobsFlatPager(&container.ListBlobsFlatOptions{Prefix: prefix, Marker: marker, Include: container.ListBlobsInclude{Metadata: true}}).NextPage(ctx)
		if err = b.classify(ctx, err); err != nil {
			return nil, "", err
		}
		items, next = valueOf(reply.Segment).BlobItems, valueOf(reply.NextMarker)
	} else {
		reply, err := b.client.NewListBlobsHierarchyPager("/", &container.ListBlobsHierarchyOptions{Prefix: prefix, Marker: marker}).NextPage(ctx)
		if err = b.classify(ctx, err); err != nil {
			return nil, "", err
		}
		items, next = valueOf(reply.Segment).BlobItems, valueOf(reply.NextMarker)
		for _, below := range valueOf(reply.Segment).BlobPrefixes {
			page = append(page, store.Object{Name: valueOf(below.Name)})
		}
	}
	for _, item := range items {
		properties := valueOf(item.Properties)
		object := store.Object{Name: valueOf(item.Name), Size: valueOf(properties.ContentLength), Version: versionOf(properties.ETag)}
		if isFolder(item.Metadata) {
			object.Name = strings.TrimSuffix(object.Name, "/") + "/"
		}
		page = append(page, object)
	}
	return page, next, nil
}

// Copy has the service copy a blob within the container, and waits until it has.
func (b *blobs) Copy(ctx context.Context, from, to string) error {
	const pollInterval, abortTimeout = 500 * time.Millisecond, 5 * time.Second
	target := b.client.NewBlobClient(to)
	started, err := target.StartCopyFromURL(ctx, b.client.NewBlobClient(from).URL(), nil)
	status := valueOf(started.CopyStatus)
	for err == nil && status == blob.CopyStatusTypePending {
		routine.Sleep(ctx, pollInterval)
		var properties blob.GetPropertiesResponse
		properties, err = target.GetProperties(ctx, nil)
		status = valueOf(properties.CopyStatus)
	}
	if err != nil && started.CopyID != nil { // a blob cannot be written while a copy to it is pending
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_, _ = target.AbortCopyFromURL(ctx, *started.CopyID, nil) // it may have ended meanwhile
	}
	if err == nil && status != blob.CopyStatusTypeSuccess {
		return fmt.Errorf("the copy has ended as %q", status)
	}
	return b.classify(ctx, err)
}

func (b *blobs) Delete(ctx context.Context, name string) error {
	_, err := b.client.NewBlobClient(name).Delete(ctx, nil)
	if err = b.classify(ctx, err); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}

package azure

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/emulators"
	"github.com/shardctl/shardctl/store"
)

func TestMain(m *testing.M) { check.Main(m) }

func open(t *testing.T, root string, isAnonymous bool) *blobs {
	s, err := Open(root, isAnonymous)
	check.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s.(*blobs)
}

func TestKeysAndSignatures(t *testing.T) {
	server, link := emulators.ServeAzure(t)
	owner := open(t, server.Root, false)
	check.NoError(t, owner.Put(t.Context(), "x", []byte("data")))
	stat := func(root string, isAnonymous bool) error {
		_, err := open(t, root, isAnonymous).Stat(t.Context(), "x")
		return err
	}
	check.True(t, errors.Is(stat(server.Root, true), store.ErrDenied), "Options.S3.Anonymous has used the key")
	_, _, err := open(t, "az://missing", false).ListPage(t.Context(), "", false, "")
	check.ErrorContains(t, err, `container "missing" does not exist`)

	signed, err := owner.client.GetSASURL(sas.ContainerPermissions{Read: true, List: true}, time.Now().Add(time.Hour), nil)
	check.NoError(t, err)
	_, signature, _ := strings.Cut(signed, "?")
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "")
	_, err = Open(server.Root, false)
	check.ErrorContains(t, err, "AZURE_STORAGE_ACCOUNT")

	t.Setenv("AZURE_STORAGE_ACCOUNT", emulators.AzureAccount)
	check.Equal(t, open(t, server.Root, true).Endpoint(), "localaccount.blob.core.windows.net")
	t.Setenv("AZURE_STORAGE_SERVICE_ENDPOINT", link.URL+"/"+emulators.AzureAccount)
	t.Setenv("AZURE_STORAGE_SAS_TOKEN", "?"+signature)
	check.NoError(t, stat(server.Root, false))
	err = open(t, server.Root, false).Put(t.Context(), "y", nil)
	check.True(t, errors.Is(err, store.ErrDenied), "writing with a signature for reading: %v", err)
	t.Setenv("AZURE_STORAGE_KEY", "d3Jvbmc=")
	check.ErrorContains(t, stat(server.Root, false), "403", "key")
	t.Setenv("AZURE_STORAGE_KEY", emulators.AzureKey)
	check.NoError(t, open(t, server.Root, false).Put(t.Context(), "y", nil))

	t.Setenv("AZURE_STORAGE_KEY", "")
	link.Close()
	signer := open(t, server.Root, false)
	_, err = signer.Stat(t.Context(), "x")
	check.True(t, err != nil && !strings.Contains(err.Error()+signer.Endpoint(), "sig="), "%v", err)
}

func TestALoginOfTheAzCommand(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer of-user" {
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()
	tools := t.TempDir()
	t.Setenv("PATH", tools)
	t.Setenv("AZURE_TOKEN_CREDENTIALS", "AzureCLICredential")
	t.Setenv("AZURE_STORAGE_SERVICE_ENDPOINT", server.URL)
	stat := func(script string) error {
		check.NoError(t, os.WriteFile(filepath.Join(tools, "az"), []byte("#!/bin/sh\n"+script), 0o700))
		b := open(t, "az://datasets", false)
		b.transport.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
		_, err := b.Stat(t.Context(), "x")
		return err
	}
	check.NoError(t, stat(fmt.Sprintf(`echo '{"accessToken": "of-user", "expires_on": %d}'`, time.Now().Add(time.Hour).Unix())))
	err := stat("echo not logged in >&2; exit 1")
	check.ErrorContains(t, err, "az login", "not logged in")
	_, isTransient := errors.AsType[*store.Transient](err)
	check.True(t, !isTransient, "it would be tried again: %v", err)
}

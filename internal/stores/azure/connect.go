package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/shardctl/shardctl/internal/sys/setting"
)

func (b *blobs) connect(isAnonymous bool) error {
	opts := &container.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport: &http.Client{Transport: b.transport},
		Retry:     policy.RetryOptions{MaxRetries: -1}, // its tries would multiply with the caller's
	}}
	client, err := newClient(b.name, isAnonymous, opts)
	if err != nil {
		return err
	}
	located, err := url.Parse(client.URL())
	if err != nil || (located.Scheme != "http" && located.Scheme != "https") || located.Host == "" {
		return errors.New("the endpoint of the Azure storage account must look like https://host or http://host:port/account")
	}
	b.client, b.endpoint = client, located.Host+strings.TrimSuffix(located.Path, "/"+b.name)
	if isAnonymous {
		located.RawQuery = ""
		b.client, err = container.NewClientWithNoCredential(located.String(), opts)
	}
	return err
}

func newClient(name string, isAnonymous bool, opts *container.ClientOptions) (*container.Client, error) {
	if text := strings.TrimSpace(os.Getenv("AZURE_STORAGE_CONNECTION_STRING")); text != "" {
		client, err := container.NewClientFromConnectionString(text, name, opts)
		if err != nil {
			return nil, fmt.Errorf("AZURE_STORAGE_CONNECTION_STRING: %w", err)
		}
		return client, nil
	}
	account, service := os.Getenv("AZURE_STORAGE_ACCOUNT"), os.Getenv("AZURE_STORAGE_SERVICE_ENDPOINT")
	if account == "" && service == "" {
		return nil, errors.New("az:// needs a storage account (set AZURE_STORAGE_ACCOUNT, or AZURE_STORAGE_CONNECTION_STRING)")
	}
	if strings.Trim(strings.ToLower(account), "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
		return nil, errors.New("AZURE_STORAGE_ACCOUNT takes the account's name alone, which has only letters and digits")
	}
	address := strings.TrimRight(cmp.Or(service, "https://"+account+".blob.core.windows.net"), "/") + "/" + name
	switch key, signature := os.Getenv("AZURE_STORAGE_KEY"), os.Getenv("AZURE_STORAGE_SAS_TOKEN"); {
	case isAnonymous:
		return container.NewClientWithNoCredential(address, opts)
	case key != "":
		credential, err := container.NewSharedKeyCredential(account, key)
		if err != nil {
			return nil, fmt.Errorf("AZURE_STORAGE_KEY: %w", err)
		}
		return container.NewClientWithSharedKeyCredential(address, credential, opts)
	case signature != "":
		return container.NewClientWithNoCredential(address+"?"+strings.TrimPrefix(strings.TrimSpace(signature), "?"), opts)
	}
	credential, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return nil, &credentialsError{err}
	}
	if !strings.HasPrefix(address, "https://") {
		return nil, errors.New("a login goes only to an https endpoint (set AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN)")
	}
	return container.NewClient(address, markedCredential{credential}, opts)
}

// markedCredential lets a failure to get a token be told from a failure of the request that needed it.
type markedCredential struct{ azcore.TokenCredential }

func (c markedCredential) GetToken(ctx context.Context, opts policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := c.TokenCredential.GetToken(ctx, opts)
	if err != nil {
		return token, &credentialsError{err}
	}
	return token, nil
}

type credentialsError struct{ cause error }

func (e *credentialsError) Error() string {
	return setting.Sprintf("no credentials for Azure (run az login, or set AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN; pass {anonymous} for a public container): %v", e.cause)
}

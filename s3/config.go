package s3

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"

	"github.com/shardctl/shardctl/internal/stores/httpx"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Options overrides what the environment and ~/.aws say.
type Options struct {
	// Endpoint is the URL of an S3-compatible service.
	Endpoint string
	// Anonymous sends requests unsigned, for public buckets.
	Anonymous bool
	// RequesterPays agrees to be billed for the requests and the traffic, which some buckets demand.
	RequesterPays bool
}

// settings is what the AWS CLI would use. The AWS SDK works it out, as minio-go ignores most of it.
type settings struct {
	endpoint  *url.URL
	region    string
	lookup    minio.BucketLookupType
	creds     *credentials.Credentials
	transport *http.Transport

	dualStack, requesterPays bool
}

func resolve(ctx context.Context, opts Options) (*settings, error) {
	if opts.RequesterPays && opts.Anonymous {
		return nil, setting.Errorf("{requester-pays} needs the credentials of the account that pays, so it does not go with {anonymous}")
	}
	cfg, err := loadSDKConfig(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the AWS settings: %w", err)
	}
	s := &settings{region: cfg.Region, transport: httpx.NewTransport(), requesterPays: opts.RequesterPays}
	var profile config.SharedConfig
	for _, source := range cfg.ConfigSources {
		if shared, ok := source.(config.SharedConfig); ok {
			profile = shared
		}
	}
	if s.endpoint, err = parseEndpoint(chooseEndpoint(ctx, opts, cfg, profile)); err != nil {
		return nil, err
	}
	s.dualStack = strings.Contains(s.endpoint.Host, ".dualstack.") ||
		strings.EqualFold(cmp.Or(os.Getenv("AWS_USE_DUALSTACK_ENDPOINT"), fmt.Sprint(profile.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled)), "true")
	s.lookup = addressingStyle(profile.Profile)
	if s.transport.TLSClientConfig.RootCAs, err = loadCABundle(cmp.Or(os.Getenv("AWS_CA_BUNDLE"), profile.CustomCABundle)); err != nil {
		return nil, err
	}
	if !opts.Anonymous {
		s.creds = credentials.New(sdkCredentials{cfg.Credentials})
	}
	return s, nil
}

// chooseEndpoint follows the AWS CLI: the flag, the environment, then the profile; in each, S3's own setting first.
func chooseEndpoint(ctx context.Context, opts Options, cfg aws.Config, profile config.SharedConfig) string {
	const amazon = "https://s3.amazonaws.com" // minio-go adds the region
	if ignore, _, _ := config.GetIgnoreConfiguredEndpoints(ctx, cfg.ConfigSources); ignore {
		return cmp.Or(opts.Endpoint, amazon)
	}
	forService, _, _ := profile.GetServiceBaseEndpoint(ctx, "S3")
	return cmp.Or(opts.Endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), forService, aws.ToString(cfg.BaseEndpoint), amazon)
}

func parseEndpoint(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	endpoint, err := url.Parse(text)
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.Host == "" ||
		strings.Trim(endpoint.Path, "/") != "" || endpoint.User != nil || endpoint.RawQuery != "" {
		return nil, setting.Errorf("the endpoint ({endpoint}, AWS_ENDPOINT_URL) must look like https://host or http://host:port, with no user, path or query")
	}
	return endpoint, nil
}

// addressingStyle reads the profile's s3.addressing_style, which the SDK does not.
func addressingStyle(profile string) minio.BucketLookupType {
	file, err := ini.LoadSources(ini.LoadOptions{AllowNestedValues: true, SkipUnrecognizableLines: true}, cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename()))
	if err != nil {
		return minio.BucketLookupAuto
	}
	for _, section := range []string{"profile " + profile, profile} {
		for _, line := range file.Section(section).Key("s3").NestedValues() {
			switch strings.ReplaceAll(line, " ", "") {
			case "addressing_style=path":
				return minio.BucketLookupPath
			case "addressing_style=virtual":
				return minio.BucketLookupDNS
			}
		}
	}
	return minio.BucketLookupAuto
}

// loadCABundle returns nil, which means the system's roots, for an empty path.
func loadCABundle(path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the CA bundle: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("the CA bundle %s holds no certificate", path)
	}
	return roots, nil
}

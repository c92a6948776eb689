package s3

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ssocreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sso"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/store"
)

func loadSDKConfig(ctx context.Context) (aws.Config, error) {
	options := []func(*config.LoadOptions) error{
		config.WithDefaultRegion("us-east-1"), // assuming a role needs one; a bucket that is elsewhere says so
		config.WithLogger(logging.Nop{}),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = 2 * time.Minute }),
	}
	cfg, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil || cfg.BaseEndpoint == nil {
		return cfg, err
	}
	// The SDK makes its STS and SSO clients before it reads AWS_ENDPOINT_URL, so unlike the AWS CLI it would send a
	// private service's credentials to Amazon.
	redirect := func(client *sts.Client) *sts.Client {
		return sts.New(client.Options(), func(o *sts.Options) { o.BaseEndpoint = cmp.Or(o.BaseEndpoint, cfg.BaseEndpoint) })
	}
	return config.LoadDefaultConfig(ctx, append(options,
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
			if client, ok := o.Client.(*sts.Client); ok {
				o.Client = redirect(client)
			}
		}),
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			if client, ok := o.Client.(*sts.Client); ok {
				o.Client = redirect(client)
			} else {
				o.Client = redirect(sts.NewFromConfig(cfg))
			}
		}),
		config.WithSSOProviderOptions(func(o *ssocreds.Options) {
			if client, ok := o.Client.(*sso.Client); ok {
				o.Client = sso.New(client.Options(), func(o *sso.Options) { o.BaseEndpoint = cmp.Or(o.BaseEndpoint, cfg.BaseEndpoint) })
			}
		}),
	)...)
}

// sdkCredentials feeds minio-go from the SDK, whose cache renews what is about to expire.
type sdkCredentials struct{ provider aws.CredentialsProvider }

func (sdkCredentials) IsExpired() bool { return true }

func (c sdkCredentials) Retrieve() (credentials.Value, error) { return c.RetrieveWithCredContext(nil) }

func (c sdkCredentials) RetrieveWithCredContext(call *credentials.CredContext) (credentials.Value, error) {
	ctx := context.Background()
	if call != nil && call.Context != nil {
		ctx = call.Context
	}
	found, err := c.provider.Retrieve(ctx)
	if err != nil {
		return credentials.Value{}, &credentialsError{err}
	}
	return credentials.Value{AccessKeyID: found.AccessKeyID, SecretAccessKey: found.SecretAccessKey, SessionToken: found.SessionToken, SignerType: credentials.SignatureV4}, nil
}

type credentialsError struct{ cause error }

func (e *credentialsError) Error() string {
	advice := setting.Spell("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; or pass {anonymous} for a public bucket")
	if strings.Contains(e.cause.Error(), "no EC2 IMDS role found") { // the last place that the SDK looks
		return "no AWS credentials found (" + advice + ")"
	}
	return fmt.Sprintf("getting AWS credentials: %v (%s)", e.cause, advice)
}

func (*credentialsError) Unwrap() error { return store.ErrDenied }

package s3

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/faultproxy"
	"github.com/shardctl/shardctl/internal/testkit/s3server"
	"github.com/shardctl/shardctl/internal/testkit/storetest"
	"github.com/shardctl/shardctl/store"
)

func TestMain(m *testing.M) { check.Main(m) }

func open(t *testing.T, url string, opts Options) store.Store {
	t.Helper()
	s, err := Open(t.Context(), url, opts)
	check.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func getError(t *testing.T, s store.Store) error {
	body, _, err := s.Get(t.Context(), "x", store.Range{})
	if err == nil {
		_ = body.Close()
	}
	return err
}

func TestEmbeddedServer(t *testing.T) {
	s3server.Fake(t)
	s := open(t, "s3://datasets/prefix/", Options{})
	storetest.Run(t, s, s)
}

func TestMinIO(t *testing.T) {
	_, proxy := s3server.Real(t)
	s := open(t, "s3://datasets/prefix", Options{})
	storetest.Run(t, s, s)

	check.ErrorContains(t, getError(t, open(t, "s3://missing", Options{})), `bucket "missing" does not exist`)
	err := getError(t, open(t, "s3://datasets", Options{Anonymous: true}))
	check.True(t, errors.Is(err, store.ErrDenied), "anonymous: %v", err)

	proxy.Set(faultproxy.Link{Fault: faultproxy.Unavailable, Share: 1, RetryAfter: "7"})
	var transient *store.Transient
	check.True(t, errors.As(getError(t, s), &transient) && transient.RetryAfter == 7*time.Second, "got %+v", transient)
	check.Equal(t, proxy.Fired.Load(), 1)
	proxy.Set(faultproxy.Link{})

	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
	err = getError(t, open(t, "s3://datasets", Options{}))
	check.ErrorContains(t, err, "wrong credentials")
	check.True(t, !strings.Contains(err.Error(), "wrong-secret"), "the secret is in %v", err)
}

func writeConfig(t *testing.T, text string) {
	path := filepath.Join(t.TempDir(), "config")
	check.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	t.Setenv("AWS_CONFIG_FILE", path)
}

func TestSettingsResolveAsInTheAWSCLI(t *testing.T) {
	writeConfig(t, `[default]
[profile general]
region = eu-west-3
endpoint_url = http://profile
s3 =
  addressing_style = virtual
[profile specific]
endpoint_url = http://profile
services = own
s3 =
  addressing_style = path
[services own]
s3 =
  endpoint_url = http://service
`)
	t.Setenv("AWS_ENDPOINT_URL", "")
	var opts Options
	expect := func(host, region string, lookup minio.BucketLookupType) {
		t.Helper()
		s, err := resolve(t.Context(), opts)
		check.NoError(t, err)
		check.Equal(t, []any{s.endpoint.Host, s.region, s.lookup}, []any{host, region, lookup})
	}
	expect("s3.amazonaws.com", "us-east-1", minio.BucketLookupAuto)
	t.Setenv("AWS_PROFILE", "general")
	expect("profile", "eu-west-3", minio.BucketLookupDNS)
	t.Setenv("AWS_PROFILE", "specific")
	t.Setenv("AWS_DEFAULT_REGION", "auto")
	expect("service", "auto", minio.BucketLookupPath)
	t.Setenv("AWS_ENDPOINT_URL", "http://env")
	t.Setenv("AWS_REGION", "us-west-2")
	expect("env", "us-west-2", minio.BucketLookupPath)
	t.Setenv("AWS_ENDPOINT_URL_S3", "http://env-s3")
	expect("env-s3", "us-west-2", minio.BucketLookupPath)
	opts.Endpoint = "flag:9000"
	expect("flag:9000", "us-west-2", minio.BucketLookupPath)

	_, err := resolve(t.Context(), Options{Endpoint: "http://host/path"})
	check.ErrorContains(t, err, "must look like")
}

// signedBy serves an object, and keeps the last request's Authorization header.
func signedBy(header *atomic.Value) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		header.Store(r.Header.Get("Authorization"))
		http.ServeContent(w, r, "x", time.Now(), strings.NewReader("x"))
	}
}

func TestNoCredentialsIsAnErrorAndNotAnonymous(t *testing.T) {
	var header atomic.Value
	server := httptest.NewServer(signedBy(&header))
	defer server.Close()
	check.ErrorContains(t, getError(t, open(t, "s3://bucket", Options{Endpoint: server.URL})), "no AWS credentials", "Options.S3.Anonymous")
	check.Equal(t, header.Load(), nil)
	check.NoError(t, getError(t, open(t, "s3://bucket", Options{Endpoint: server.URL, Anonymous: true})))
	check.Equal(t, header.Load(), "")
}

func TestTemporaryCredentialsAreRenewed(t *testing.T) {
	var header atomic.Value
	server := httptest.NewServer(signedBy(&header))
	defer server.Close()
	// Each key that this stand-in for STS and SSO hands out is about to expire.
	var issued atomic.Int64
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, expiry := fmt.Sprintf("KEY%d", issued.Add(1)), time.Now().Add(time.Minute).UTC()
		if action := r.FormValue("Action"); action == "AssumeRole" && !strings.Contains(r.Header.Get("Authorization"), "/us-east-1/sts/") {
			w.WriteHeader(http.StatusForbidden) // no profile below has a region, and STS wants one in the signature
		} else if action != "" {
			fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>%s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`, action, key, expiry.Format(time.RFC3339))
		} else {
			fmt.Fprintf(w, `{"roleCredentials":{"accessKeyId":%q,"secretAccessKey":"s","sessionToken":"t","expiration":%d}}`, key, expiry.UnixMilli())
		}
	}))
	defer issuer.Close()
	t.Setenv("AWS_ENDPOINT_URL", issuer.URL)

	home := t.TempDir()
	t.Setenv("HOME", home)
	token := filepath.Join(home, ".aws/sso/cache/86f7e437faa5a7fce15d1ddcb9eaeaea377667b8.json") // the SHA-1 of the start URL
	check.NoError(t, os.MkdirAll(filepath.Dir(token), 0o700))
	check.NoError(t, os.WriteFile(token, []byte(`{"accessToken":"t","expiresAt":"2999-01-01T00:00:00Z"}`), 0o600))
	writeConfig(t, `[profile base]
aws_access_key_id = BASE
aws_secret_access_key = s
[profile role]
role_arn = arn:aws:iam::123456789012:role/reader
source_profile = base
[profile web]
role_arn = arn:aws:iam::123456789012:role/reader
web_identity_token_file = `+token+`
[profile sso]
sso_start_url = a
sso_region = us-east-1
sso_account_id = 123456789012
sso_role_name = reader
`)
	for _, profile := range []string{"role", "web", "sso"} {
		t.Setenv("AWS_PROFILE", profile)
		s := open(t, "s3://bucket", Options{Endpoint: server.URL})
		for range 2 {
			want := fmt.Sprintf("Credential=KEY%d/", issued.Load()+1)
			check.NoError(t, getError(t, s))
			check.True(t, strings.Contains(header.Load().(string), want), "%s: signed with %s, want %s", profile, header.Load(), want)
		}
	}
}

func TestCABundle(t *testing.T) {
	server := httptest.NewTLSServer(signedBy(&atomic.Value{}))
	defer server.Close()
	opts := Options{Endpoint: server.URL, Anonymous: true}
	err := getError(t, open(t, "s3://bucket", opts))
	var transient *store.Transient
	check.ErrorContains(t, err, "certificate")
	check.True(t, !errors.As(err, &transient), "an unknown certificate would be retried")

	bundle := filepath.Join(t.TempDir(), "ca.pem")
	check.NoError(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)
	check.NoError(t, getError(t, open(t, "s3://bucket", opts)))
}

func TestFollowsABucketToItsRegion(t *testing.T) {
	var header atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Authorization"), "/eu-north-1/") {
			w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
			w.WriteHeader(http.StatusMovedPermanently)
			return
		}
		signedBy(&header)(w, r)
	}))
	defer server.Close()
	for name, value := range s3server.Env(server.URL) {
		t.Setenv(name, value)
	}
	check.NoError(t, getError(t, open(t, "s3://bucket", Options{})))
}

package hub_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shardctl/shardctl/internal/stores/hub"
	"github.com/shardctl/shardctl/internal/stores/retry"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/internal/testkit/hubserver"
	"github.com/shardctl/shardctl/store"
)

func TestMain(m *testing.M) { check.Main(m) }

func open(t *testing.T, dataset string) store.Store {
	s, err := hub.Open("hf://datasets/"+dataset, false)
	check.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func read(t *testing.T, s store.Store, name string, part store.Range) (string, error) {
	body, _, err := s.Get(t.Context(), name, part)
	if err != nil {
		return "", err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	return string(data), err
}

func expect(t *testing.T, s store.Store, name string, part store.Range, want string) {
	t.Helper()
	got, err := read(t, s, name, part)
	check.NoError(t, err)
	check.Equal(t, got, want)
}

func serve(t *testing.T, files fixture.Files) *hubserver.Server {
	server := hubserver.Serve(t)
	server.MustPush(t, "a/b", "main", files.Write(t))
	return server
}

func TestTheHubsOwnClientReadsTheMock(t *testing.T) {
	server := serve(t, fixture.Files{"README.md": []byte("hello"), "data/0.tar": []byte("0123456789"), "data/a b/1.tar": []byte("one"), "data/2.tar": []byte("two")})
	server.PageSize = 2
	server.MustPush(t, "a/b", "refs/pr/3", fixture.Files{"data/0.tar": []byte("proposed")}.Write(t))
	for name, access := range map[string]hubserver.Access{"a/gated": hubserver.Gated, "a/private": hubserver.Private} {
		server.MustPush(t, name, "main", fixture.Files{"0.tar": []byte("secret")}.Write(t))
		server.Restrict(name, access)
	}
	check.Equal(t, string(check.Python(t, "internal/stores/hub/testdata/own_client.py", hubserver.Token)), "all as expected\n")
}

func TestSplit(t *testing.T) {
	for location, want := range map[string][2]string{
		"a/b": {"a/b", ""}, "a/b/": {"a/b", ""}, "a/b/b": {"a/b", "b"}, "a/b/x@y/z.tar": {"a/b", "x@y/z.tar"}, "a/b@v1.0/train/": {"a/b@v1.0", "train"},
		"a/b@refs/pr/3/x": {"a/b@refs/pr/3", "x"}, "a/b@refs/convert/parquet": {"a/b@refs/convert/parquet", ""}, "a/b@me%2Ffix/x": {"a/b@me%2Ffix", "x"},
	} {
		root, name, err := hub.Split("hf://datasets/"+location, false)
		check.NoError(t, err)
		check.Equal(t, [2]string{root, name}, [2]string{"hf://datasets/" + want[0], want[1]})
	}
	for _, location := range []string{"hf://a/b", "hf://datasets/a", "hf://datasets/a/b@", "hf://datasets/../b", "hf://datasets/a/b?token=x", "hf://user:secret@datasets/a/b"} {
		_, _, err := hub.Split(location, false)
		check.ErrorContains(t, err, "hf://datasets/NAMESPACE/NAME")
	}
}

func TestAPushChangesNothingForAnOpenStore(t *testing.T) {
	server := hubserver.Serve(t)
	first := server.MustPush(t, "a/b", "main", fixture.Files{"0.tar": []byte("old"), "x/1.tar": []byte("old")}.Write(t))
	s := open(t, "a/b")
	expect(t, s, "0.tar", store.Range{}, "old")
	newer := fixture.Files{"0.tar": []byte("new"), "x/1.tar": []byte("new")}.Write(t)
	for _, revision := range []string{"main", "refs/pr/3", "me/fix"} {
		server.MustPush(t, "a/b", revision, newer)
	}
	server.Expire()
	expect(t, s, "0.tar", store.Range{}, "old")
	expect(t, s, "x/1.tar", store.Range{}, "old")
	for revision, want := range map[string]string{"": "new", "@" + first: "old", "@refs/pr/3": "new", "@me%2Ffix": "new"} {
		expect(t, open(t, "a/b"+revision), "0.tar", store.Range{}, want)
	}
}

func TestAFileIsResolvedOnceUntilItsAddressExpires(t *testing.T) {
	server := serve(t, fixture.Files{"0.tar": []byte("0123456789")})
	server.Restrict("a/b", hubserver.Private)
	t.Setenv("HF_TOKEN", hubserver.Token)
	s := open(t, "a/b")
	for round := range int64(3) {
		var group errgroup.Group
		for i := range int64(10) {
			group.Go(func() error {
				if got, err := read(t, s, "0.tar", store.Range{Offset: i, Length: 1}); got != fmt.Sprint(i) {
					return fmt.Errorf("byte %d is %q: %w", i, got, err)
				}
				return nil
			})
		}
		check.NoError(t, group.Wait())
		check.Equal(t, server.Resolves.Load(), round+1)
		server.Expire()
	}
	check.Equal(t, []int64{server.APICalls.Load(), server.LeakedTokens.Load()}, []int64{2, 0})
}

func TestNoPageIsAskedForTwice(t *testing.T) {
	server := serve(t, fixture.Random(1, 10, 10))
	server.PageSize = 3
	s, count := open(t, "a/b"), 0
	_, err := s.Stat(t.Context(), "00004.bin")
	check.NoError(t, err)
	for _, err := range s.List(t.Context(), "") {
		check.NoError(t, err)
		count++
	}
	_, err = s.Stat(t.Context(), "missing")
	check.True(t, errors.Is(err, store.ErrNotFound), "%v", err)
	check.Equal(t, []int64{int64(count), server.APICalls.Load(), server.Resolves.Load()}, []int64{20, 1 + 7, 0})
}

func TestARateLimitIsObeyed(t *testing.T) {
	server := serve(t, fixture.Files{"0.tar": []byte("0"), "1.tar": []byte("1")})
	s := open(t, "a/b")
	expect(t, s, "0.tar", store.Range{}, "0")
	server.Limit(5 * time.Minute)
	for range 3 {
		_, err := read(t, s, "1.tar", store.Range{})
		check.ErrorContains(t, err, "rate limit", "HF_TOKEN")
	}
	check.Equal(t, server.Refused.Load(), 1)
	expect(t, s, "0.tar", store.Range{}, "0") // the CDN has no limit

	server.Limit(500 * time.Millisecond)
	expect(t, retry.Wrap(open(t, "a/b"), slog.Default()), "1.tar", store.Range{}, "1")
	check.True(t, server.Refused.Load() <= 2, "%d requests met the limit", server.Refused.Load())
}

func TestRefusalsSayWhatToDo(t *testing.T) {
	server := serve(t, fixture.Files{"0.tar": []byte("0")})
	for name, access := range map[string]hubserver.Access{"a/gated": hubserver.Gated, "a/private": hubserver.Private} {
		server.MustPush(t, name, "main", fixture.Files{"0.tar": []byte("0")}.Write(t))
		server.Restrict(name, access)
	}
	for _, c := range [][]string{ // the dataset, the token, and the message
		{"a/gated", "", "is gated", "/datasets/a/gated", "HF_TOKEN"},
		{"a/gated", hubserver.StrangerToken, "is gated", "has no access", "/datasets/a/gated"},
		{"a/private", "", "is private", "HF_TOKEN"},
		{"a/private", hubserver.StrangerToken, "is private", "has no access"},
		{"a/missing", hubserver.Token, "does not exist", "check its name"},
		{"a/b@v9", "", `no revision "v9"`},
		{"a/b", "hf_expired", "refuses the token in HF_TOKEN"},
	} {
		t.Setenv("HF_TOKEN", c[1])
		_, err := read(t, open(t, c[0]), "0.tar", store.Range{})
		check.ErrorContains(t, err, c[2:]...)
		check.True(t, !strings.Contains(err.Error(), "hf_"), "%v", err)
	}
	server.CDN.Close()
	t.Setenv("HF_TOKEN", "")
	_, err := read(t, open(t, "a/b"), "0.tar", store.Range{})
	check.True(t, err != nil && !strings.Contains(err.Error(), "secret"), "%v", err)
}

func TestTheSavedTokenIsFound(t *testing.T) {
	serve(t, fixture.Files{"0.tar": []byte("0")}).Restrict("a/b", hubserver.Private)
	t.Setenv("HF_HOME", "")
	t.Setenv("XDG_CACHE_HOME", "")
	for variable, file := range map[string]string{"HOME": ".cache/huggingface/token", "XDG_CACHE_HOME": "huggingface/token", "HF_HOME": "token"} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv(variable, fixture.Files{file: []byte(hubserver.Token + "\n")}.Write(t))
			expect(t, open(t, "a/b"), "0.tar", store.Range{}, "0")
			check.NoError(t, os.Remove(filepath.Join(os.Getenv(variable), file)))
			_, err := read(t, open(t, "a/b"), "0.tar", store.Range{})
			check.ErrorContains(t, err, "is private")
		})
	}
}

func TestARotatedTokenIsReadAgain(t *testing.T) {
	server := serve(t, fixture.Files{"0.tar": []byte("zero"), "x/1.tar": []byte("one")})
	server.Restrict("a/b", hubserver.Private)
	saved := filepath.Join(t.TempDir(), "token")
	t.Setenv("HF_TOKEN_PATH", saved)
	rotate := func(token string) {
		server.Rotated.Store(&token)
		server.Expire()
		check.NoError(t, os.WriteFile(saved, []byte(token), 0o600))
	}
	rotate("hf_first")
	s := open(t, "a/b")
	expect(t, s, "0.tar", store.Range{}, "zero")
	rotate("hf_second")
	var group errgroup.Group
	for range 8 {
		group.Go(func() error { _, err := read(t, s, "0.tar", store.Range{Length: 1}); return err })
	}
	check.NoError(t, group.Wait())
	rotate("hf_third")
	expect(t, s, "x/1.tar", store.Range{}, "one") // whose folder has yet to be listed
	server.Rotated.Store(new("hf_unsaved"))
	server.Expire()
	_, err := read(t, s, "0.tar", store.Range{})
	check.ErrorContains(t, err, "refuses the token in "+saved)
}

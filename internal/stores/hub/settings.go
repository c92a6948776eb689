package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/shardctl/shardctl/internal/sys/setting"
)

func findEndpoint() (*url.URL, error) {
	endpoint, err := url.Parse(strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"))
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.Host == "" {
		return nil, errors.New("HF_ENDPOINT must look like https://host or http://host:port")
	}
	return endpoint, nil
}

// token is zero where there is none. origin names its place, for messages.
type token struct{ secret, origin string }

func (t token) header() http.Header {
	header := http.Header{"User-Agent": {"shardctl"}}
	if t.secret != "" {
		header.Set("Authorization", "Bearer "+t.secret)
	}
	return header
}

// findToken looks where huggingface_hub does. origin names the place for messages, and is empty if there is no token.
func findToken() (token, origin string, err error) {
	switch strings.ToUpper(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
	case "1", "ON", "YES", "TRUE":
		return "", "", nil
	}
	for _, origin = range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} {
		token = strings.TrimSpace(os.Getenv(origin))
		if token != "" {
			break
		}
	}
	if token == "" {
		origin = tokenFile()
		saved, err := os.ReadFile(origin)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", "", setting.Errorf("reading the Hub's saved token: %w (set HF_TOKEN, or pass {anonymous})", err)
		}
		token = strings.TrimSpace(string(saved))
		if token == "" {
			return "", "", nil
		}
	}
	if !httpguts.ValidHeaderFieldValue(token) {
		return "", "", fmt.Errorf("the token in %s holds a line break or another control character", origin)
	}
	return token, origin, nil
}

func tokenFile() string {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache") // on a Mac too
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cache, "huggingface"))
	file := cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))
	if rest, ok := strings.CutPrefix(file, "~/"); ok {
		file = filepath.Join("$HOME", rest)
	}
	return os.ExpandEnv(file)
}

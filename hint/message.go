package hint

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/shardctl/shardctl/internal/stores/httpx"
)

// Message says what a client will read: either keys or a plan. It replaces that client's last one.
type Message struct {
	ClientID string `json:"client_id"`
	// PredictionID is the client's own name for the message.
	PredictionID string `json:"prediction_id,omitempty"`
	// Keys are shard names or sample keys, in the order of their need.
	Keys []string `json:"anticipated_keys,omitempty"`
	Plan *Plan    `json:"plan,omitempty"`
	// Priority is "high", "normal" (the default) or "low".
	Priority string `json:"priority,omitempty"`
}

// Plan is a reader's position and the settings that decide its order. Those are as in reader.Options, and have its
// defaults.
type Plan struct {
	Seed uint64 `json:"seed"`
	// Epoch and Offset are as in a saved state.
	Epoch     int64 `json:"epoch"`
	Offset    int64 `json:"offset"`
	Rank      int   `json:"rank"`
	WorldSize int   `json:"world_size,omitempty"`
	BatchSize int   `json:"batch_size,omitempty"`

	Tail      string `json:"tail,omitempty"`
	NoShuffle bool   `json:"no_shuffle,omitempty"`
	Lanes     int    `json:"lanes,omitempty"`
	Window    int    `json:"window,omitempty"`
	Redeal    bool   `json:"redeal,omitempty"`
	Epochs    int    `json:"epochs,omitempty"`
	Repeats   int    `json:"repeats,omitempty"`
	// Chunks, unless empty, are what will be read next, in place of an order to replay. Only Epoch and Offset go with them.
	Chunks []Chunks `json:"chunks,omitempty"`
	// Datasets are what is read: one, or several that are mixed. The default is all that the service serves.
	Datasets []Dataset `json:"datasets,omitempty"`
}

// Chunks are the chunks of a shard from From up to, but not including, To.
type Chunks struct {
	Shard string `json:"shard"`
	From  int    `json:"from"`
	To    int    `json:"to"`
}

// Dataset is a run of shards in a Plan. Shards without an index are taken to be read in this order, Lanes at a time.
type Dataset struct {
	Shards []string `json:"shards"`
	// Keep, unless empty, has for each shard a bit for each sample that takes part, the lowest first; or nil for all.
	Keep   [][]byte `json:"keep,omitempty"`
	Weight float64  `json:"weight,omitempty"`
}

// ErrRefused means that a server is not the service, or that it will never take the message.
var ErrRefused = errors.New("the hint was refused")

const maxMessageBytes = 8 << 20

var client = &http.Client{
	Transport:     httpx.NewTransport(),
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Send gives a message to the service at a URL, whose path does not matter. The token is taken from the URL, and is in
// no error. Neither goes to a server before it has answered as the service does.
func Send(ctx context.Context, serviceURL string, message Message) error {
	service, err := url.Parse(serviceURL)
	if err != nil || service.Host == "" {
		return fmt.Errorf("%w: not a valid http or https URL", ErrRefused)
	}
	body, err := json.Marshal(message)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	if len(body) > maxMessageBytes {
		return fmt.Errorf("%w: %w", ErrRefused, errTooLarge)
	}
	target := url.URL{Scheme: service.Scheme, Host: service.Host, Path: "/healthz"}
	if err := call(ctx, http.MethodGet, target, nil); err != nil {
		return err
	}
	target.Path, target.User, target.RawQuery = "/hint", service.User, service.RawQuery
	return call(ctx, http.MethodPost, target, body)
}

func call(ctx context.Context, method string, target url.URL, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	var reply *http.Response
	if err == nil {
		reply, err = client.Do(request)
	}
	if err != nil {
		_, cause := httpx.Cause(err)
		return fmt.Errorf("%s: %w", target.Host, cause)
	}
	defer reply.Body.Close()
	why, _ := io.ReadAll(io.LimitReader(reply.Body, 1024)) // the status is enough
	switch {
	case httpx.IsTransientStatus(reply.StatusCode):
		return fmt.Errorf("%s answered %s", target.Host, reply.Status)
	case !httpx.IsFromService(reply):
		return fmt.Errorf("%w: %s is not a prefetch service", ErrRefused, target.Host)
	case reply.StatusCode >= http.StatusMultipleChoices:
		return fmt.Errorf("%w by %s: %s", ErrRefused, target.Host, strings.TrimSpace(string(why)))
	}
	return nil
}

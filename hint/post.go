package hint

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/shardctl/shardctl/internal/dataset"
	"github.com/shardctl/shardctl/internal/dataset/catalog"
	"github.com/shardctl/shardctl/internal/plan/order"
	"github.com/shardctl/shardctl/internal/sys/routine"
)

const (
	maxKeys    = 100_000
	maxIDBytes = 256
)

// priorities ascend.
var priorities = []string{"low", "normal", "high"}

var errTooLarge = refuse(http.StatusRequestEntityTooLarge, "the message is larger than the limit of %d MiB", maxMessageBytes>>20)

func (s *server) post(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength > maxMessageBytes {
		return errTooLarge
	}
	select {
	case s.posts <- struct{}{}:
		defer func() { <-s.posts }()
	case <-r.Context().Done():
		return r.Context().Err()
	}
	message, err := readMessage(w, r)
	if err != nil {
		return err
	}
	t := &task{client: message.ClientID, priority: slices.Index(priorities, message.Priority)}
	isKnown := false
	if message.Plan != nil {
		isKnown, err = s.schedulePlan(t, message.Plan)
	} else {
		err = s.scheduleKeys(r.Context(), t, message.Keys)
	}
	if err == nil && !isKnown {
		err = s.prefetcher.add(t)
	}
	if err != nil {
		return err
	}
	s.metrics.hints.WithLabelValues(message.Priority).Inc()
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusAccepted)
	_ = json.NewEncoder(w).Encode(Message{ClientID: message.ClientID, PredictionID: message.PredictionID, Priority: message.Priority}) // the client has gone
	return nil
}

func readMessage(w http.ResponseWriter, r *http.Request) (m Message, err error) {
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(30 * time.Second)) // so that a stalled client gives its place up
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageBytes))
	if tooLarge := (*http.MaxBytesError)(nil); errors.As(err, &tooLarge) {
		return m, errTooLarge
	} else if err != nil {
		return m, malformed("the message broke off")
	}
	_ = connection.SetReadDeadline(time.Time{})
	if err := parse(bytes.TrimPrefix(data, []byte("\ufeff")), &m); err != nil {
		return m, err
	}
	m.Priority = cmp.Or(m.Priority, "normal")
	switch {
	case m.ClientID == "":
		return m, malformed("client_id is missing")
	case max(len(m.ClientID), len(m.PredictionID)) > maxIDBytes:
		return m, malformed("client_id and prediction_id may have up to %d bytes", maxIDBytes)
	case !slices.Contains(priorities, m.Priority):
		return m, malformed("unknown priority %.40q (use high, normal or low)", m.Priority)
	case (len(m.Keys) == 0) == (m.Plan == nil):
		return m, malformed("a message needs either anticipated_keys, with at least one key, or plan")
	case len(m.Keys) > maxKeys:
		return m, refuse(http.StatusRequestEntityTooLarge, "%d anticipated_keys are more than the limit of %d", len(m.Keys), maxKeys)
	}
	return m, nil
}

func parse(data []byte, m *Message) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(m)
	mistyped, isMistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case isMistyped:
		return malformed("%s cannot be a JSON %.40s", cmp.Or(mistyped.Field, "the message"), mistyped.Value)
	case errors.Is(err, io.EOF):
		return malformed("the message is empty")
	case err != nil:
		return malformed("the message is not the JSON of a hint: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	case len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0:
		return malformed("there is more after the message's JSON object")
	}
	return nil
}

func (s *server) scheduleKeys(ctx context.Context, t *task, keys []string) error {
	var ranges []chunkRange
	seen := map[chunkRange]bool{}
	for _, key := range keys {
		found, err := s.chunksOf(ctx, key)
		if err != nil {
			return err
		}
		for _, next := range found {
			switch last := len(ranges) - 1; {
			case seen[next]:
			case last >= 0 && ranges[last].shard == next.shard && ranges[last].to == next.from:
				ranges[last].to = next.to
			default:
				ranges = append(ranges, next)
			}
			seen[next] = true
		}
	}
	t.schedule, t.cost = &rangeList{ranges: ranges, width: 1}, int64(len(ranges))*chunkRangeBytes
	return nil
}

// chunksOf takes a shard's name or a sample's key.
func (s *server) chunksOf(ctx context.Context, key string) ([]chunkRange, error) {
	switch shard := s.shardNamed(key); {
	case shard != nil:
		return []chunkRange{wholeShard(shard)}, nil
	case catalog.IsShardName(key) || catalog.IsParquetName(key):
		return nil, noSuchShard(key)
	case !s.dataset.Indexed:
		return nil, refuse(http.StatusNotFound, "no shard is named %.200q, and sample keys need an index (run shardctl index)", key)
	}
	if err := s.prepareKeys(ctx); err != nil {
		return nil, err
	}
	if found := s.keys.find(key); found != nil {
		return found, nil
	}
	return nil, refuse(http.StatusNotFound, "%.200q is neither a shard's name nor a sample's key (shardctl ls lists both)", key)
}

// prepareKeys reads every index when the first sample key comes. That goes on if the client gives up.
func (s *server) prepareKeys(ctx context.Context) error {
	k := &s.keys
	k.mu.Lock()
	current := k.attempt
	if current == nil {
		current = &attempt{done: make(chan struct{})}
		k.attempt = current
		k.building.Go(func() {
			defer close(current.done)
			current.err = routine.Recover(func() error { return k.build(s.ctx, s.fetcher, s.dataset.Dataset) })
			if current.err != nil {
				k.mu.Lock()
				defer k.mu.Unlock()
				k.attempt = nil
			}
		})
	}
	k.mu.Unlock()
	select {
	case <-current.done:
		return current.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// schedulePlan reports whether the client sent the same plan before. That task then only moves on to the new position.
func (s *server) schedulePlan(t *task, plan *Plan) (isKnown bool, err error) {
	if err := plan.complete(); err != nil {
		return false, err
	}
	if len(plan.Chunks) > 0 {
		return false, s.scheduleChunks(t, plan.Chunks)
	}
	t.reached = order.Position{Epoch: plan.Epoch, Offset: plan.Offset}
	settings := *plan
	settings.Offset = 0
	if s.dataset.Indexed { // otherwise each epoch is a list of its own
		settings.Epoch = 0
	}
	encoded, _ := json.Marshal(settings) // it came from JSON
	digest := sha256.Sum256(encoded)
	t.plan = string(digest[:])
	if s.prefetcher.advance(t) {
		return true, nil
	}
	shards, err := s.shardsOf(plan)
	switch {
	case err != nil:
		return false, err
	case s.dataset.Indexed:
		return false, t.replay(plan, shards)
	case len(plan.Datasets) != 1:
		return false, refuse(http.StatusUnprocessableEntity, "the shards have no index, so their order cannot be replayed (run shardctl index, or name the shards)")
	}
	route := &rangeList{width: max(1, plan.Lanes)}
	for _, shard := range shards[0] {
		route.ranges = append(route.ranges, wholeShard(shard))
	}
	t.schedule, t.cost, t.reached = route, int64(len(route.ranges))*chunkRangeBytes, order.Position{}
	return false, nil
}

func (s *server) scheduleChunks(t *task, wanted []Chunks) error {
	list := &rangeList{width: 1}
	for _, chunks := range wanted {
		shard := s.shardNamed(chunks.Shard)
		if shard == nil {
			return noSuchShard(chunks.Shard)
		}
		if chunks.From < 0 || chunks.From >= chunks.To || chunks.To > wholeShard(shard).to {
			return malformed("%s has no chunks from %d to %d", shard.Name, chunks.From, chunks.To)
		}
		list.ranges = append(list.ranges, chunkRange{shard, chunks.From, chunks.To})
	}
	t.schedule, t.cost = list, int64(len(list.ranges))*chunkRangeBytes
	return nil
}

func (s *server) shardsOf(plan *Plan) ([][]*dataset.Shard, error) {
	if len(plan.Datasets) == 0 {
		return [][]*dataset.Shard{s.dataset.Shards}, nil
	}
	shards := make([][]*dataset.Shard, len(plan.Datasets))
	for i, d := range plan.Datasets {
		if len(d.Shards) == 0 || (len(d.Keep) > 0 && len(d.Keep) != len(d.Shards)) {
			return nil, malformed("each of datasets needs shards and, if it has keep, an item there for each")
		}
		for _, name := range d.Shards {
			shard := s.shardNamed(name)
			if shard == nil {
				return nil, noSuchShard(name)
			}
			shards[i] = append(shards[i], shard)
		}
	}
	return shards, nil
}

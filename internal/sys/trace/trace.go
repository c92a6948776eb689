// Package trace writes a timeline in the JSON array form of the Trace Event Format, which Perfetto opens. That form
// may lack its closing bracket, so the file of a killed run opens too.
package trace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

// maxBytes ends the recording before a viewer would choke on it.
const maxBytes = 256 << 20

// Writer is safe for concurrent use. A nil one records nothing.
type Writer struct {
	mu      sync.Mutex
	file    *os.File
	out     *bufio.Writer
	written int
	flushed time.Time
	began   time.Time
	process int
	isNamed map[Track]bool
}

// Track is a row of the timeline, whose spans do not overlap. Viewers sort rows by it.
type Track int

// The tracks. The number of a batch's slot, a decoder or a connection is added to its kind.
const (
	Loop   Track = 1
	Batch  Track = 10000
	Decode Track = 20000
	Fetch  Track = 30000
)

func (t Track) String() string {
	return map[Track]string{Loop: "loop", Batch: "batch", Decode: "decode", Fetch: "fetch"}[cmp.Or(t/Batch*Batch, t)]
}

type event struct {
	Name     string  `json:"name"`
	Phase    string  `json:"ph"`
	Process  int     `json:"pid"`
	Track    Track   `json:"tid"`
	Time     float64 `json:"ts"`
	Duration float64 `json:"dur,omitempty"`
	Args     any     `json:"args,omitempty"`
}

// Create begins the trace of one rank.
func Create(path string, rank int) (*Writer, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, fmt.Errorf("writing the trace: %w", err)
	}
	w := &Writer{file: file, out: bufio.NewWriterSize(file, 64<<10), began: time.Now(), process: rank + 1, isNamed: map[Track]bool{}}
	w.write(event{Name: "process_name", Phase: "M", Args: map[string]string{"name": fmt.Sprint("shardctl rank ", rank)}})
	return w, nil
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// Span records work that began then and ends now.
func (w *Writer) Span(track Track, name string, began time.Time) {
	if w == nil {
		return
	}
	took := time.Since(began)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.isNamed[track] {
		w.isNamed[track] = true
		w.write(event{Name: "thread_name", Phase: "M", Track: track, Args: map[string]string{"name": track.String()}})
	}
	w.write(event{Name: name, Phase: "X", Track: track, Time: microseconds(began.Sub(w.began)), Duration: microseconds(max(1, took))})
}

// Count records the present value of a quantity.
func (w *Writer) Count(name string, value int64) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.write(event{Name: name, Phase: "C", Time: microseconds(time.Since(w.began)), Args: map[string]int64{"value": value}})
}

func (w *Writer) write(e event) {
	if w.written >= maxBytes {
		return
	}
	e.Process = w.process
	line, _ := json.Marshal(e) // of strings and finite numbers
	separator := ",\n"
	if w.written == 0 {
		separator = "[\n"
	}
	// The file must end with a whole event. out keeps its first error for Close.
	if w.out.Available() < len(separator)+len(line) || time.Since(w.flushed) > time.Second {
		_, w.flushed = w.out.Flush(), time.Now()
	}
	n, _ := fmt.Fprint(w.out, separator, string(line))
	w.written += n
}

// Close ends the file.
func (w *Writer) Close() error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.written = maxBytes
	_, _ = w.out.WriteString("\n]\n")
	if err := errors.Join(w.out.Flush(), w.file.Close()); err != nil {
		return fmt.Errorf("writing the trace: %w", err)
	}
	return nil
}

package doctor

import "time"

// Bottleneck names what holds a run back.
type Bottleneck string

// The bottlenecks.
const (
	Network  Bottleneck = "network"
	Disk     Bottleneck = "disk"
	Memory   Bottleneck = "memory"
	CPU      Bottleneck = "cpu"
	Transfer Bottleneck = "transfer"
	None     Bottleneck = "none"
)

// The stages, in the order in which a sample passes them.
const (
	storeStage      = "store"
	cacheStage      = "cache disk"
	decompressStage = "decompression"
	decodeStage     = "decode"
	coresStage      = "all CPU work"
	transferStage   = "host to device"
)

// Report is the diagnosis. Rates are samples a second, for all the ranks of the node together.
type Report struct {
	Bottleneck Bottleneck `json:"bottleneck"`
	Verdict    string     `json:"verdict"`
	Source     string     `json:"source"`
	// Needed is 0 without a step time.
	Needed float64 `json:"needed_per_s"`
	Stages []Stage `json:"stages"`
	// Run is nil where the reader cannot run as asked.
	Run  *Run  `json:"run"`
	GPUs []GPU `json:"gpus"`

	Store       Store         `json:"store"`
	Fit         *Fit          `json:"fit"`
	Compression []Compression `json:"compression"`
	// Findings says GPUs, Store, Fit and Compression in words.
	Findings []Finding `json:"findings"`
	// Advice has the most promising first.
	Advice []Advice `json:"advice"`
}

// Stage is the most that one stage gives, when it has the machine to itself.
type Stage struct {
	Name string     `json:"name"`
	Kind Bottleneck `json:"kind"`
	// Ceiling is 0 for a stage that was not measured. Counts is false for one that this run does not depend on.
	Ceiling float64 `json:"ceiling_per_s"`
	Counts  bool    `json:"counts"`
	Limits  bool    `json:"limits"`
	Note    string  `json:"note"`
}

// Run describes a trial of one rank's reader. Rate and WaitShare leave out the wait for the first batch.
type Run struct {
	Rate       float64 `json:"samples_per_s"`
	WaitShare  float64 `json:"wait_share"`
	FirstBatch float64 `json:"first_batch_s"`
	Batches    int64   `json:"batches"`
	// CoresBusy is the CPU time that it took in each second.
	CoresBusy    float64 `json:"cores_busy"`
	NetworkBytes int64   `json:"network_bytes"`
	Timeline     []Tick  `json:"timeline"`

	// neededNoNetwork says that its first epoch came whole from the cache.
	neededNoNetwork bool
	// waitedFor is the time that the reader waited for each of its stages.
	waitedFor struct{ fetch, decode, upload time.Duration }
}

// ticks is the length of a Run's timeline.
const ticks = 60

// Tick is one interval of a Run's timeline.
type Tick struct {
	End       float64 `json:"end_s"`
	WaitShare float64 `json:"wait_share"`
	Network   float64 `json:"network_bytes_per_s"`
}

// GPU is how busy a device was kept, by any process, while the doctor ran.
type GPU struct {
	Name        string  `json:"name"`
	Utilization float64 `json:"utilization"`
}

// Store describes the source and the way to it.
type Store struct {
	Remote      bool    `json:"remote"`
	Rate        float64 `json:"bytes_per_s"`
	RoundTrip   float64 `json:"round_trip_s"`
	LooksFar    bool    `json:"other_region"`
	LooseFiles  bool    `json:"loose_files"`
	SmallShards bool    `json:"small_shards"`
}

// Fit compares the node's share of the data with its RAM and disk, in bytes.
type Fit struct {
	Bytes     int64  `json:"bytes"`
	RAM       int64  `json:"ram_bytes"`
	InRAM     bool   `json:"in_ram"`
	CacheDir  string `json:"cache_dir"`
	CacheRoom int64  `json:"cache_room_bytes"`
	Reserve   int64  `json:"checkpoint_bytes"`
	OnDisk    bool   `json:"on_cache_disk"`
	Cached    int64  `json:"cached_bytes"`
}

// Compression is what storing the data another way would give, from a trial on its own samples.
type Compression struct {
	Name string `json:"name"`
	// Size is relative to the data as it is, and Gain to the run's rate.
	Size float64 `json:"size"`
	Gain float64 `json:"gain"`
	Pays bool    `json:"pays"`
}

// Finding is a sentence on one topic.
type Finding struct {
	Topic string `json:"topic"`
	Text  string `json:"text"`
}

// Advice is a thing to do.
type Advice struct {
	Text    string  `json:"text"`
	Command string  `json:"command"`
	Rate    float64 `json:"expected_per_s"`
	// Gain is Rate over the present one, or 0 where nothing runs at present.
	Gain float64 `json:"gain"`
	// AtMost says that the remedy could not be tried, so that Rate is only where the next limit lies.
	AtMost bool `json:"at_most"`
}

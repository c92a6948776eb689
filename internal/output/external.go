package output

import "context"

// External holds functions of the user's that run outside this process, as Python's do. Each gets a seed that depends on
// the run's seed, the epoch and the sample alone. They may be called from many goroutines at once.
type External struct {
	Decoders Decoders
	Pictures []ExternalPicture
	// Transform gets a sample whose pictures are values. Its result takes the place of all the sample's values.
	Transform func(sample *Sample, seed uint64) (map[string]any, error)
	// Collate takes the place of reader.Options.Collate. Unless CollatesInOrder, it gets several batches at once.
	Collate         func(samples []Sample, seed uint64) (map[string]Array, error)
	CollatesInOrder bool
	// Prepare gets each finished batch beside the caller's work on earlier ones. Twins.PreparedOf has its result.
	Prepare func(samples []Sample) any
	// Unstacked leaves values out of the tensors, for a caller who takes samples one by one.
	Unstacked bool
	// UnpacksJSON lets a field of JSON be a msgp.Raw.
	UnpacksJSON bool
	// KeepsStored fills Sample.Stored. It does not go with the decoded cache, which spares fetching some fields.
	KeepsStored bool
	// HasStages says that reader.Options.Stages run outside too.
	HasStages bool
	// Started, unless nil, is given a context that ends when the calls which follow are no longer wanted.
	Started func(ctx context.Context)
}

// ExternalPicture is a picture whose steps end in a function.
type ExternalPicture struct {
	Name, Steps string
	// Finish takes uint8 pixels, height first, and returns values for the sample.
	Finish func(pixels Array, seed uint64) (map[string]any, error)
}

// WorksOnSamples reports whether any of the functions is called for each sample.
func (e *External) WorksOnSamples() bool {
	return len(e.Decoders) > 0 || len(e.Pictures) > 0 || e.Transform != nil || e.HasStages
}

// Raised is the exception of an external function.
type Raised struct {
	Summary, Traceback string
	// Types name its class, and those that that derives from.
	Types []string
}

func (r *Raised) Error() string { return r.Summary }

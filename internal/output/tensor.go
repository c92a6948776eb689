package output

import (
	"slices"

	"github.com/shardctl/shardctl/gpuupload"
)

// Tensor is one of a batch's tensors, with a row for each sample.
type Tensor struct {
	Name, DType string
	RowShape    []int
	RowBytes    int // in the buffer's host memory; by default what the type and the shape take
	// Views, unless 0, adds a first axis of that length, before the rows'.
	Views int
	// Frames, unless 0, is how many of a PictureBuffer's pictures make one row.
	Frames int
	Buffer *Buffer
	// OwnRows, unless 0, is the number of rows of a tensor whose rows are not samples. Arrange leaves it alone.
	OwnRows int
	// IsWhole says that RowShape is the shape of the whole tensor, as for AddShaped.
	IsWhole bool
	// IsFixed says that every batch has the same RowShape, so that a buffer needs no room to spare.
	IsFixed bool
	// HostRow, for a tensor that stages may read, describes a row before any conversion. Its Data is nil.
	HostRow *Array
	// ReplacesField makes each sample's decoded field show its row of the result.
	ReplacesField bool

	// These are set by the upload. Data is nil for pictures that a GPU converts.
	Shape []int
	Data  []byte

	rows int
}

// Row is the host memory of a sample's row.
func (t *Tensor) Row(row int) []byte {
	return t.Buffer.Host()[row*t.RowBytes:][:t.RowBytes:t.RowBytes]
}

// HostRows let a stage read and change each sample's pictures, before any conversion.
type HostRows interface {
	HostRowOf(row int) Array
	SetHostRow(row int, pixels Array)
}

// HostRowOf is a sample's row before any conversion. With Views it has a first axis for them, and is a copy.
func (t *Tensor) HostRowOf(row int) Array {
	if t.Views == 0 {
		return Array{t.HostRow.DType, slices.Clone(t.HostRow.Shape), t.Row(row)}
	}
	data := make([]byte, 0, t.Views*t.RowBytes)
	for view := range t.Views {
		data = append(data, t.Row(t.Place(view, row))...)
	}
	return Array{t.HostRow.DType, append([]int{t.Views}, t.HostRow.Shape...), data}
}

// SetHostRow takes back what HostRowOf returned, which may have been changed.
func (t *Tensor) SetHostRow(row int, pixels Array) {
	for view := range t.Views {
		copy(t.Row(t.Place(view, row)), pixels.Data[view*t.RowBytes:])
	}
}

// Place is the row that holds one view of a sample.
func (t *Tensor) Place(view, row int) int { return view*t.rows + row }

func (t *Tensor) picture(place, frame int) int { return place*max(1, t.Frames) + frame }

func (t *Tensor) copyRow(to, from int) {
	for view := 0; view < max(1, t.Views) && t.OwnRows == 0; view++ {
		t.move(t.Place(view, to), t.Place(view, from))
	}
}

func (t *Tensor) move(to, from int) {
	if pictures, converts := t.Buffer.Buffer.(gpuupload.PictureBuffer); converts {
		for frame := range max(1, t.Frames) {
			pictures.CopyRow(t.picture(to, frame), t.picture(from, frame))
		}
	} else {
		copy(t.Row(to), t.Row(from))
	}
}

func (t *Tensor) clearRow(row int) {
	for view := 0; view < max(1, t.Views) && t.OwnRows == 0; view++ {
		clear(t.Row(t.Place(view, row)))
		if pictures, converts := t.Buffer.Buffer.(gpuupload.PictureBuffer); converts {
			for frame := range max(1, t.Frames) {
				pictures.Filled(t.picture(t.Place(view, row), frame), false)
			}
		}
	}
}

// Upload sends the first rows of each view.
func (t *Tensor) Upload(rows int) (err error) {
	t.Shape = append([]int{rows}, t.RowShape...)
	if t.Views > 0 {
		t.Shape = append([]int{t.Views}, t.Shape...)
	}
	if t.IsWhole {
		t.Shape = t.RowShape
	}
	for place := rows; rows < t.rows && place < t.Views*rows; place++ { // close the gaps that dropped rows leave
		t.move(place, t.Place(place/rows, place%rows))
	}
	size := max(1, t.Views) * rows * t.RowBytes
	t.Data = t.Buffer.Host()[:size:size]
	if err := t.Buffer.Upload(max(1, size, min(t.RowBytes, len(t.Buffer.Host())))); err != nil {
		return err
	}
	if _, converts := t.Buffer.Buffer.(gpuupload.PictureBuffer); converts && rows > 0 {
		t.Data = nil
		if t.Buffer.pool.IsHost() {
			t.Data, err = t.Buffer.Result()
		}
	}
	return err
}

package convert

import (
	"encoding/binary"

	"github.com/shardctl/shardctl/internal/decode"
	"github.com/shardctl/shardctl/internal/output"
)

// Geometry is the tensors that say where in a picture a view's pixels came from.
type Geometry struct{ crop, matrix *output.Tensor }

// AddGeometry gives a batch those of the tensor of that name. views is as in output.Tensor.
func AddGeometry(b *output.Batch, name string, views int) (*Geometry, error) {
	g := &Geometry{
		&output.Tensor{Name: name + ".geometry", DType: "int32", RowShape: []int{7}, IsFixed: true, Views: views},
		&output.Tensor{Name: name + ".matrix", DType: "float32", RowShape: []int{2, 3}, IsFixed: true, Views: views},
	}
	if err := b.Add(g.crop); err != nil {
		return nil, err
	}
	return g, b.Add(g.matrix)
}

// Set does nothing on nil.
func (g *Geometry) Set(view, row int, drawn *decode.Row) {
	if g != nil {
		geometry, place := drawn.Geometry(), g.crop.Place(view, row)
		_, _ = binary.Encode(g.crop.Row(place), binary.NativeEndian, geometry.Crop[:]) // the rows have their size
		_, _ = binary.Encode(g.matrix.Row(place), binary.NativeEndian, geometry.Matrix[:])
	}
}

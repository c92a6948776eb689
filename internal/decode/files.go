package decode

import "github.com/shardctl/shardctl/internal/codec/picture"

type (
	// Shape is the size of a decoded picture.
	Shape = picture.Shape
	// Origin is a picture's size as it is stored, and how it is turned upright.
	Origin = picture.Origin
)

// These are package picture's.
var (
	EncodeJPEG           = picture.EncodeJPEG
	AddRestartMarkers    = picture.AddRestartMarkers
	CanAddRestartMarkers = picture.CanAddRestartMarkers
)

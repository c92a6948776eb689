//go:build !cgo || !amd64

package decode

import "github.com/shardctl/shardctl/internal/codec/picture"

func bestVectors() vectors { return noVectors }

func (*resizer) runVectorized(picture.Pixels, []byte) bool { return false }

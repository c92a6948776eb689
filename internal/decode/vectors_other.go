//go:build !cgo || !amd64

package decode

import "github.com/shardctl/shardctl/internal/codec/picture"

func bestVectors() vectors { return noVectors }

func (*resizer) runVectorized(picture.Pixels, []byte) bool { return false }

func (vectors) mapLevels([]byte, levelMap) int                                       { return 0 }
func (vectors) blend([]byte, byte, float32) int                                      { return 0 }
func (vectors) sumGreys([]byte, *int) int                                            { return 0 }
func (vectors) saturate([]byte, float32) int                                         { return 0 }
func (vectors) turnHue([]byte, byte) int                                             { return 0 }
func (vectors) sharpen(_, _ []byte, _, _, _, _ int, _ float32) int                   { return 0 }
func (vectors) warp(_, _ []byte, _ Shape, _ []byte, _ WarpPath, _ *WarpWeights) bool { return false }

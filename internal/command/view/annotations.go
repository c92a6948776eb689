package view

import (
	"cmp"
	"image"
	"image/color"
	"image/draw"
	"math"
	"strings"

	"github.com/tidwall/gjson"
)

const maxTurns, maxBoxes = 12, 300

// turn is one message of a conversation.
type turn struct{ Role, Text string }

// turnsIn reads roles and contents, ShareGPT's turns, or FineVision's pairs of a question and an answer.
func turnsIn(row gjson.Result) (turns []turn) {
	add := func(role string, content gjson.Result) {
		text := content.String()
		if content.IsArray() {
			var parts []string
			for _, part := range content.ForEach {
				parts = append(parts, cmp.Or(part.Get("text").String(), "<"+part.Get("type").String()+">"))
			}
			text = strings.Join(parts, " ")
		}
		if content.Exists() && len(turns) < maxTurns {
			turns = append(turns, turn{clip(role, 40), clip(text, maxTextBytes)})
		}
	}
	for _, column := range []string{"messages", "conversations", "texts"} {
		for _, message := range row.Get(column).ForEach {
			add(message.Get("role").String(), message.Get("content"))
			add(message.Get("from").String(), message.Get("value"))
			add("user", message.Get("user"))
			add("assistant", message.Get("assistant"))
		}
	}
	return turns
}

// box is a left, top, right and bottom in a picture's pixels.
type box [4]float64

// boxesIn reads COCO's annotations, which give a width and a height, and a list "boxes" of corners.
func boxesIn(row gjson.Result) (boxes []box) {
	for path, hasSizes := range map[string]bool{"annotations.#.bbox": true, "boxes": false} {
		for _, listed := range row.Get(path).ForEach {
			if n := listed.Array(); len(n) == 4 && len(boxes) < maxBoxes {
				b := box{n[0].Num, n[1].Num, n[2].Num, n[3].Num}
				if hasSizes {
					b[2], b[3] = b[0]+b[2], b[1]+b[3]
				}
				boxes = append(boxes, b)
			}
		}
	}
	return boxes
}

var boxColor = image.NewUniform(color.RGBA{0, 255, 0, 255})

// outline draws each box where the matrix takes it, as shardctl.move_boxes does.
func outline(pixels *image.RGBA, boxes []box, m [6]float32) {
	thickness := 1 + pixels.Rect.Dx()/160
	for _, b := range boxes {
		var moved image.Rectangle
		for corner := range 4 {
			x, y := b[corner%2*2], b[1+corner/2*2]
			along := func(row []float32) int {
				return int(math.Floor(min(max(float64(row[0])*x+float64(row[1])*y+float64(row[2]), -1e6), 1e6)))
			}
			point := image.Pt(along(m[:3]), along(m[3:]))
			moved = moved.Union(image.Rectangle{point, point.Add(image.Pt(1, 1))})
		}
		inner := moved.Inset(thickness)
		for _, side := range []image.Rectangle{
			image.Rect(moved.Min.X, moved.Min.Y, moved.Max.X, inner.Min.Y), image.Rect(moved.Min.X, inner.Max.Y, moved.Max.X, moved.Max.Y),
			image.Rect(moved.Min.X, moved.Min.Y, inner.Min.X, moved.Max.Y), image.Rect(inner.Max.X, moved.Min.Y, moved.Max.X, moved.Max.Y),
		} {
			draw.Draw(pixels, side, boxColor, image.Point{}, draw.Src)
		}
	}
}

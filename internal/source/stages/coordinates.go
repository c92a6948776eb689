package stages

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/shardctl/shardctl/internal/codec/fields"
	"github.com/shardctl/shardctl/internal/codec/text"
	"github.com/shardctl/shardctl/internal/source"
)

// These are the names that COCO, VOC, LabelMe and their like give to places in a picture: of a list or an object, and of
// one number.
var (
	shapeName  = regexp.MustCompile(`(?i)^(\w*_)?((b|bnd|bounding)?box(es|2d)?|(key)?points|landmarks|polygons?|segmentation)(_\w*)?$`)
	numberName = regexp.MustCompile(`(?i)^((b?box_?)[xy]\w*|[xy]_?(min|max|center|[12]))$`)
)

func mayHoldCoordinates(name string) bool {
	return fields.KindOf(name) == fields.JSON || strings.HasSuffix(name, "xml")
}

func holdsCoordinates(f source.Field) bool {
	switch stem, _, _ := strings.Cut(f.Name, "."); {
	case fields.KindOf(f.Name) == fields.JSON:
		data, _ := fields.Inflate(f.Name, f.Data) // what is damaged has none
		data, _ = text.Unicode(data)
		document, _ := text.ParseJSON(string(data))
		return hasPixels(document, shapeName.MatchString(stem), 0)
	case fields.KindOf(f.Name) == fields.NPY:
		return shapeName.MatchString(stem)
	}
	return mayHoldCoordinates(f.Name) && bytes.Contains(f.Data, []byte("<bndbox>"))
}

// hasPixels passes over coordinates that are shares of the picture's size, which shrinking leaves right.
func hasPixels(value gjson.Result, isCoordinate bool, depth int) bool {
	const mostShare, deepest = 2, 16 // a box may reach past the edge
	if value.Type != gjson.JSON || depth > deepest {
		return isCoordinate && value.Num > mostShare
	}
	hasXAndY := value.IsObject() && value.Get("x").Exists() && value.Get("y").Exists()
	for name, member := range value.ForEach {
		isNamed := numberName.MatchString(name.Str) || (hasXAndY && (name.Str == "x" || name.Str == "y"))
		if member.Type == gjson.JSON {
			isNamed = shapeName.MatchString(name.Str)
		}
		if hasPixels(member, isCoordinate || isNamed, depth+1) {
			return true
		}
	}
	return false
}

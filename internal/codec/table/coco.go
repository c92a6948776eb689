package table

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// openCOCO makes a row of each of the images, with its annotations as a column. The column caption, if that is asked for,
// has a line for each of theirs.
func openCOCO(whole gjson.Result, opts *Options) (*Table, error) {
	images, annotations := whole.Get("images"), map[string][]string{} // as they are written, by their image's id
	for _, image := range images.ForEach {
		id := image.Get("id").String()
		if _, isRepeated := annotations[id]; isRepeated {
			return nil, fmt.Errorf("two of its images have the id %.40q", id)
		}
		annotations[id] = nil
	}
	for number, annotation := range whole.Get("annotations").ForEach {
		id := annotation.Get("image_id").String()
		if _, isKnown := annotations[id]; !isKnown {
			return nil, fmt.Errorf("annotation %d has the image_id %.40q, which none of its images has", number.Int()+1, id)
		}
		annotations[id] = append(annotations[id], annotation.Raw)
	}
	opts.Guess("it is in COCO's format, and each image gets its annotations")
	return rowsOf(images, "image", func(row *Row, _ string, image gjson.Result) error {
		if err := row.addObject(image); err != nil {
			return err
		}
		own := gjson.Parse("[" + strings.Join(annotations[image.Get("id").String()], ",") + "]")
		list, err := compact(own)
		if err != nil {
			return fmt.Errorf("%v: %w", row.Place, err)
		}
		row.Cells = append(row.Cells, Cell{Column: "annotations", JSON: list})
		if slices.Contains(opts.Columns, "caption") && !image.Get("caption").Exists() {
			var lines []string
			for _, caption := range own.Get("#.caption").Array() {
				lines = append(lines, strings.Join(strings.Fields(caption.Str), " "))
			}
			row.Cells = append(row.Cells, Cell{Column: "caption", JSON: quote(strings.Join(lines, "\n"))})
		}
		return nil
	}), nil
}

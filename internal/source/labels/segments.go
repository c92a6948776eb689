package labels

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/shardctl/shardctl/internal/codec/sound"
	"github.com/shardctl/shardctl/internal/codec/table"
	"github.com/shardctl/shardctl/internal/dataset/rows"
	"github.com/shardctl/shardctl/internal/source"
)

// spanColumns name a row's start and its end or duration. They are nil for a row that is about a whole file.
func (j *joiner) spanColumns(row table.Row, name string) []string {
	switch isListed := j.Opts.RepeatedRows == source.ListRows && j.class+j.caption == ""; {
	case row.Index(kaldiRecording) >= 0 && isKaldi(j.Opts.Labels):
		j.NeedsSegments = true
		return []string{"start", "end"}
	case j.Opts.Segments != nil:
		j.NeedsSegments = true
		return j.Opts.Segments
	case isListed || row.Index("offset") < 0:
		return nil
	case row.Typed("duration") != "" && (table.SameName(j.key.name, NeMoColumn) || sound.IsField(table.Ending(name))):
		return []string{"offset", "duration"}
	case row.Typed("offset") != "" && table.SameName(j.key.name, NeMoColumn):
		return []string{"offset"}
	}
	return nil
}

// readSpan gives a label the part of the named recording that its row is about.
func (j *joiner) readSpan(label *Label, row table.Row, name string) (err error) {
	columns := j.spanColumns(row, name)
	if columns == nil {
		return nil
	}
	span := &source.Span{To: -1, Row: fmt.Sprintf("%v of %s", row.Place, j.Opts.Labels)}
	if j.NeedsSegments || row.Typed(columns[0]) != "" { // NeMo reads a null offset as 0
		span.From, err = secondsIn(row, columns[0])
	}
	if err == nil && len(columns) > 1 {
		span.To, err = secondsIn(row, columns[1])
		if table.SameName(columns[1], "duration") {
			span.To += span.From
		}
	}
	if err == nil && (span.From < 0 || (span.To <= span.From && span.To != -1)) {
		err = fmt.Errorf("its segment runs from %g to %g s", span.From, span.To)
	}
	if at := row.Index(rows.KeyColumn); at >= 0 && row.Cells[at].Column == rows.KeyColumn {
		label.key = rows.NamedKey(row.Cells[at].AsTyped())
	}
	label.span, span.MayBeWhole = span, !j.NeedsSegments && span.From == 0
	return err
}

// secondsIn reads a number, or a time such as 1:02:03.5.
func secondsIn(row table.Row, column string) (seconds float64, _ error) {
	at := row.Index(column)
	if at < 0 {
		return 0, fmt.Errorf("it has no column %q (its columns are %s)", column, row.Columns())
	}
	text := row.Cells[at].Text()
	for part := range strings.SplitSeq(text, ":") {
		number, err := strconv.ParseFloat(part, 64)
		if err != nil || !(number >= -1 && number < 1e9) {
			return 0, fmt.Errorf("its %s is %.40q, and must be seconds or a time such as 1:02.5", column, row.Cells[at].AsTyped())
		}
		seconds = 60*seconds + number
	}
	return seconds, nil
}

func (l *Label) appendSegment(row Label) {
	if l.segments == nil {
		earlier := *l
		*l = Label{JSON: "[]", segments: new([]Label)}
		if earlier.JSON != "" {
			l.appendSegment(earlier)
		}
	}
	row.span = cmp.Or(row.span, &source.Span{To: -1})
	*l.segments = append(*l.segments, row)
}

func (l Label) addSegments(s *source.Sample, opts *source.Options) error {
	for number, row := range *l.segments {
		span, key := *row.span, s.Key
		if len(*l.segments) > 1 {
			span.MayBeWhole, key = false, source.KeyOfPiece(s.Key, number)
		}
		span.Recording = s.Key
		segment := source.Sample{Key: cmp.Or(row.key, key), Span: &span}
		if err := row.AddTo(&segment, opts); err != nil {
			return err
		}
		s.Segments = append(s.Segments, segment)
	}
	return nil
}

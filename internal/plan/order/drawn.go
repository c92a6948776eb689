package order

// These tell where the planned batches of a state in format 2 stood. Such a mix counted samples.

// PassLen is the number of samples, without repeats, in the pass of a position. It grows where datasets are added to a mix.
func (o *Order) PassLen(at Position) int64 {
	for _, earlier := range o.eras {
		if at.IsBefore(earlier.until) {
			return earlier.length
		}
	}
	return o.length
}

// Drawn is the number of samples that a source has given before a position. Mixed sources run on across epochs, and
// across changes of their weights.
func (o *Order) Drawn(source int, at Position) (drawn int64) {
	current, from := o, Position{}
	for _, earlier := range o.eras {
		if at.IsBefore(earlier.until) {
			current = earlier.Order
			break
		}
		drawn, from = drawn+earlier.drawn(source, earlier.until)-earlier.drawn(source, from), earlier.until
	}
	return drawn + current.drawn(source, at) - current.drawn(source, from)
}

// drawn is Drawn for a run that has had only this order's weights.
func (o *Order) drawn(source int, at Position) int64 {
	if source >= len(o.sources) {
		return 0
	}
	position := at.Epoch*o.length + at.Offset
	if o.mix == nil {
		return position
	}
	share := int64(o.mix.before[source][mixPeriod])
	return position/mixPeriod*share + position%mixPeriod*share/mixPeriod
}

package fields

// Length is the first axis of a .npy array.
func Length(data []byte) (length int, ok bool) {
	array, err := parseNPY(data)
	if err != nil || len(array.Shape) == 0 {
		return 0, false
	}
	return array.Shape[0], true
}

// Seconds is how long a WAV file of plain samples lasts, from its header.
func Seconds(data []byte) (seconds float64, ok bool) {
	format, samples, _, err := wavChunks(data)
	if err != nil {
		return 0, false
	}
	tag, rate, frameBytes := le.Uint16(format), le.Uint32(format[4:]), int(le.Uint16(format[12:]))
	if (tag != wavPCM && tag != wavFloat && tag != wavExtensible) || rate == 0 || frameBytes == 0 {
		return 0, false
	}
	return float64(len(samples)/frameBytes) / float64(rate), true
}

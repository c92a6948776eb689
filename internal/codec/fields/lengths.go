package fields

// Length is the first axis of a .npy array.
func Length(data []byte) (length int, ok bool) {
	array, err := parseNPY(data)
	if err != nil || len(array.Shape) == 0 {
		return 0, false
	}
	return array.Shape[0], true
}

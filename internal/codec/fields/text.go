package fields

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"github.com/shardctl/shardctl/internal/codec/text"
)

// ParseInteger is Decode for the Integer kind, after Inflate. It allocates nothing.
func ParseInteger(data []byte) (int64, error) {
	digits, err := text.Unicode(data)
	if err != nil {
		digits = data
	}
	value, err := strconv.ParseInt(string(bytes.TrimSpace(digits)), 10, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%.40q does not fit in 64 bits", digits)
	case err != nil:
		return 0, fmt.Errorf("%.40q is not a whole number", digits)
	}
	return value, nil
}

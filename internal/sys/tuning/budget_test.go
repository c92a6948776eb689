package tuning

import (
	"errors"
	"testing"

	"github.com/shardctl/shardctl/internal/testkit/check"
)

func TestDecodersAreTakenFromTheBudget(t *testing.T) {
	const mib = 1 << 20
	batch := BatchSize{Rows: 2, SampleBytes: 50 * mib, WorkerBytes: 48 * mib}
	b := Budget{Memory: 256 * mib, Ceiling: 256 * mib, cores: 16}
	check.True(t, errors.Is(b.Plan(batch), ErrTooSmall), "four files and two decoders fit in 256 MiB")

	b = Budget{Memory: 512 * mib, Ceiling: 512 * mib, cores: 16}
	check.NoError(t, b.Plan(batch))
	check.Equal(t, b.Chunks+b.Decoders, b.Memory-3*b.IdleBytes())
	check.True(t, b.Decoders > 2*48*mib && b.Chunks >= b.InFlight()*batch.Stored(), "%+v", b)

	unlimited := Budget{Memory: 1024 * mib, Ceiling: 8192 * mib, cores: 2}
	check.NoError(t, unlimited.Plan(batch))
	check.Equal(t, unlimited.Decoders, unlimited.Ceiling-unlimited.Memory+2*48*mib) // and nothing of the read-ahead
}

package doctor

import (
	"context"
	"time"

	"github.com/shardctl/shardctl/internal/sys/routine"
)

// watchGPUs asks NVIDIA's library how busy each GPU is, until the function that it returns is called for the means.
func watchGPUs() (stop func() []GPU) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan []GPU)
	go func() {
		sums, readings := make([]GPU, countGPUs()), make([]float64, countGPUs())
		for more := true; more; more = ctx.Err() == nil {
			for i := range sums {
				if gpu, ok := readGPU(i); ok {
					sums[i], readings[i] = GPU{gpu.Name, sums[i].Utilization + gpu.Utilization}, readings[i]+1
				}
			}
			routine.Sleep(ctx, 200*time.Millisecond)
		}
		var means []GPU
		for i, sum := range sums {
			if readings[i] > 0 {
				means = append(means, GPU{sum.Name, sum.Utilization / readings[i]})
			}
		}
		result <- means
	}()
	return func() []GPU {
		cancel()
		return <-result
	}
}

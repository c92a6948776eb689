//go:build !cgo || !linux

package doctor

func countGPUs() int { return 0 }

func readGPU(int) (GPU, bool) { return GPU{}, false }

package routine

// GrowStack is for the start of a short-lived goroutine that makes deep calls. A stack that grows amid those is walked
// frame by frame each time, which took a twentieth of the time for small samples.
//
//go:noinline
func GrowStack() {
	var room [12 << 10]byte
	keep(room[:])
}

//go:noinline
func keep([]byte) {}

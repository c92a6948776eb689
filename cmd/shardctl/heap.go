package main

// ballast is never touched, and so takes no memory. Samples lie outside Go's heap, which is therefore so small that without it
// the collector would run 40 times a second on small samples, for a tenth of the time.
var ballast = make([]byte, 32<<20) //nolint:unused // the collector counts it

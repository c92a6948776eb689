package main

import (
	"fmt"
	"strings"
)

const (
	gpuRate         = 5000 // images a second that one GPU is assumed to take, as the page says
	requestsAPrefix = 5500 // GETs a second, as Amazon documents for S3
)

// costs are what the measurements find of one photo. Each leaves those of the others 0.
type costs struct {
	Decode, Cached, Fetch float64 // CPU seconds
	Megabytes, Requests   float64
}

func (c *costs) add(other costs) {
	*c = costs{c.Decode + other.Decode, c.Cached + other.Cached, c.Fetch + other.Fetch, c.Megabytes + other.Megabytes, c.Requests + other.Requests}
}

// feeding works out on paper what it takes to keep GPUs busy.
func (c costs) feeding() string {
	if c.Decode == 0 || c.Cached == 0 || c.Fetch == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("| GPUs | cores, from the bucket | cores, from the cache | cores, from the decoded cache | GB/s in epoch 1 | requests/s | S3 prefixes for those |\n|---|---|---|---|---|---|---|\n")
	for _, gpus := range []int{1, 8, 1024} {
		rate := float64(gpus * gpuRate)
		text.WriteString(tableRow(fmt.Sprint(gpus), number(rate*(c.Decode+c.Fetch)), number(rate*c.Decode), number(rate*c.Cached),
			number(rate*c.Megabytes/1000), number(rate*c.Requests), fmt.Sprint(int(rate*c.Requests/requestsAPrefix)+1)))
	}
	return text.String()
}

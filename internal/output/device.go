package output

import "github.com/shardctl/shardctl/gpuupload"

// DeviceUser is an Output that may do its work on the device.
type DeviceUser interface {
	// Open is called before the first batch.
	Open(device gpuupload.Device) error
	// Close is called after the last, while the device is still open, and also if Open failed or was never called.
	Close() error
}

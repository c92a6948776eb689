package bufpool

import "golang.org/x/sys/unix"

// populate maps all pages in one call, which costs less than a fault for each. Buffers are filled at once anyway.
const populate = unix.MAP_POPULATE

// For make check-darwin. Prometheus's client includes this header, which is not among those that Zig has.

#include <mach/mach.h>

kern_return_t mach_vm_region(vm_map_t, mach_vm_address_t *, mach_vm_size_t *, vm_region_flavor_t, vm_region_info_t,
                             mach_msg_type_number_t *, mach_port_t *);

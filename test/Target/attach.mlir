// RUN: braid-opt %s --split-input-file --verify-diagnostics --braid-attach-target=target=haswell | FileCheck %s
// RUN: braid-opt %s --split-input-file --verify-diagnostics --braid-attach-target=target=haswell --braid-detach-target | FileCheck %s --check-prefix=DETACHED
// RUN: braid-opt %s --split-input-file --verify-diagnostics --braid-attach-target="target=haswell every-key" | FileCheck %s --check-prefix=EVERY

// A named target reads nothing of this machine.
// CHECK: @named {{.*}}device_spec<"braid_version" = 1 : i64, "cpu" = "haswell", "threads" = 8 : i64>>
// EVERY: @named {{.*}} "vector_bytes" = 32 : i64, "vector_registers" = 16
// EVERY-SAME: "L2_cache_size_in_bytes" = 262144
// DETACHED: module @named {
module @named {}

// -----

// What a module says is kept, Braid's or not, and the name implies the rest.
// CHECK: @partial {{.*}} "L2_cache_size_in_bytes" = 4096 : i32, "mine" = 7 {{.*}} "cpu" = "haswell"{{.*}} "GPU"
// DETACHED: @partial {{.*}}device_spec<"mine" = 7 : i64>, "GPU"
module @partial attributes {dlti.target_system_spec = #dlti.target_system_spec<
    "CPU" = #dlti.target_device_spec<"braid_version" = 1, "L2_cache_size_in_bytes" = 4096 : i32, "mine" = 7>,
    "GPU" = #dlti.target_device_spec<"yours" = 8>>} {}

// -----

// expected-error @below {{has version 2, but this release of Braid reads up to 1}}
module attributes {dlti.target_system_spec = #dlti.target_system_spec<
    "CPU" = #dlti.target_device_spec<"braid_version" = 2>>} {}

// -----

// expected-error @below {{the module is already for 'znver3', not 'haswell'}}
module attributes {dlti.target_system_spec = #dlti.target_system_spec<
    "CPU" = #dlti.target_device_spec<"cpu" = "znver3">>} {}

// -----

// expected-error @below {{the target's 'threads' must be a positive integer}}
module attributes {dlti.target_system_spec = #dlti.target_system_spec<
    "CPU" = #dlti.target_device_spec<"threads" = 0>>} {}

// -----

// expected-error @below {{the target's 'vector_bytes' must be a power of two}}
module attributes {dlti.target_system_spec = #dlti.target_system_spec<
    "CPU" = #dlti.target_device_spec<"vector_bytes" = 48>>} {}

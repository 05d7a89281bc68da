#include "codegen/target/tuning.h"

// clang-format off
const struct tuning tuning_table[CPU_FAMILY_COUNT] = {
    //                                           tile     block     depths               most rows     chain   prefetch           costs
    [CPUS_SSE]             = {"sse",             6, 2, 4, 1056, 16, 1024, 160, 256, 256, 128, 128, 6,  48, 64, 4096, false, false, 4, 1},
    [CPUS_ZEN3]            = {"zen3",            6, 2, 4, 1056, 16, 1024, 160, 256, 256, 128, 128, 6,  96, 96, 2048, false, true,  4, 1},
    [CPUS_ALDER_LAKE]      = {"alder-lake",      6, 2, 4, 1056, 16, 1024, 160, 256, 256, 128, 128, 6,  48, 64, 4096, true,  true,  4, 1},
    [CPUS_SKYLAKE]         = {"skylake",         6, 4, 4, 1056, 16, 1024, 160, 256, 256, 128, 128, 12, 48, 64, 4096, true,  true,  4, 1},
    [CPUS_ZEN4]            = {"zen4",            6, 4, 4, 1056, 16, 1024, 160, 256, 256, 128, 128, 12, 48, 64, 4096, false, true,  4, 1},
    [CPUS_SAPPHIRE_RAPIDS] = {"sapphire-rapids", 6, 4, 4, 1056, 16, 1024, 160, 256, 256, 128, 128, 12, 48, 64, 4096, true,  true,  4, 1},
    [CPUS_NEOVERSE]        = {"neoverse",        6, 4, 3, 1056, 16, 1024, 160, 256, 256, 128, 128, 6,  48, 64, 4096, false, false, 4, 1},
};
// clang-format on

// Runs AMX instructions on a CPU that has none, from the handler of the signal that they raise. It
// aborts on whatever Intel's manual says faults, so it tests machine code just as it is generated.
#pragma once

#include <stdint.h>

// cmocka puts its own handler back for each test.
void amx_emulator_install(void);
// How many tile products it has done.
int64_t amx_emulator_products(void);

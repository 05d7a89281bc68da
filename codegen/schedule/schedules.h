// The families of schedule. Each builds the tile IR of one kernel.
#pragma once

#include "codegen/schedule/lower.h"

void schedule_rows(struct lowering *lowering);
void schedule_product(struct lowering *lowering);
void schedule_chain(struct lowering *lowering);
void schedule_scan(struct lowering *lowering);
void schedule_sort(struct lowering *lowering);
void schedule_write(struct lowering *lowering);

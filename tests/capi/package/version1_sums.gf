gradfuse 1

# Sums and products of integers, with the types that version 1 wrote for them. Never edit the graph.
#
# RUN: gradfuse run %s --check | FileCheck %s
# CHECK-DAG: total s32[] 511
# CHECK-DAG: product s32[] 65025
# CHECK-DAG: wrapped u32[] 1

t0: u8[3] = constant(u8, [3], [255, 255, 1])
t1: s32[] = sum(t0)
t2: s32[] = prod(t0, axes=0)
t3: u32[2] = constant(u32, [2], [4294967295, 2])
t4: u32[] = sum(t3)
output total = t1
output product = t2
output wrapped = t4

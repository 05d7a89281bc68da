gradfuse 1

# The gradients of a strided slice and of an embedding with a padding row, as version 1 wrote them.
# Never edit the graph: the index -1 must go on standing for a gap.
#
# RUN: gradfuse run %s --check | FileCheck %s
# CHECK-DAG: total f32[] 6
# CHECK-DAG: called f32[] 6
# CHECK-DAG: last f32[] 3

t2: f32[3] = constant(f32, [3], [1, 2, 3])
t3: s64[9] = iota(9)
t12: s64[9] = t3 - 1
t13: s64[9] = t12 / 2
t14: s64[9] = t13 * 2
t15: bool[9] = t14 == t12
t16: s64[9] = select(t15, t13, -1)
output total = sum(gather(t2, [t16]))
output called = sum(take(t2, t16, axis=0))

row = iota(3)
output last = sum(slice(scatter_add(t2, [select(row == 0, -1, row)], [3]), 0, 2, 1))

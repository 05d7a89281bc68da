gradfuse 1

# A file as a user of version 1 wrote it. Never edit the graph: it must go on loading as it is.
#
# RUN: gradfuse run %s --rules %S/version1.rules --dim N=3 --check | FileCheck %s
# RUN: gradfuse check-rules %S/version1.rules
# RUN: gradfuse grad %s --rules %S/version1.rules --of y -o %t
# CHECK: join_cubes
# CHECK: layer.0/total f32[] 132
# CHECK: Check passed

symbol N
input x: f32[N, 4] strides [1, N]
input u: f32[4, 2] constant
input v: f32[4, 2]
input scale: bf16[] role positive
require N <= 4096

def twice(t) = t + t

h = cube(matmul(x, u)) * cube(matmul(x, v))
p: f32[N, 2] = softmax(scaled(h) * f32(scale), axis=-1)
output y = reduce(add, permute(p * h, [1, 0]), [1])
table = constant(f32, [2, 2], [[1, 2], [3, 4]]); ramp = f32(iota(2))
output `layer.0/total` = twice(sum(contract("mk,kn->mn", table, table)) + sum(ramp) * 12)
output z = select(x < 0, -x, x) strides [1, N]

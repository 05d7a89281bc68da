# Work on a broadcast is done before it.
# RUN: gradfuse opt %s | FileCheck %s
gradfuse 1

input x: f32[4, 5, 6]
input rows: f32[5, 1]
input columns: f32[6]

grid = exp(broadcast(rows, [4, 5, 6])) + log(broadcast(columns, [4, 5, 6]))
output y = x * grid
output moved = slice(permute(permute(broadcast(columns, [4, 5, 6]), [1, 2, 0]), [1, 2, 0]), 0, 1, 3)
output largest = amax(grid, 2)

# CHECK: f32[5] = exp(
# CHECK: f32[6] = log(columns)
# CHECK: [[GRID:t[0-9]+]]: f32[5, 6] = {{.*}} +
# CHECK: [[PART:t[0-9]+]]: f32[3] = slice(columns, axis=0, start=1, size=3)
# CHECK-NEXT: moved: f32[3, 4, 5] = broadcast([[PART]], [3, 4, 5], axes=[0])
# CHECK-NEXT: f32[5] = reduce(max, [[GRID]], [1])

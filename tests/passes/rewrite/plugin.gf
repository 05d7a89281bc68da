# RUN: gradfuse opt %s --plugin "$GRADFUSE_BUILD_DIR/examples/plugin.so" --passes order_matmuls | FileCheck %s
# RUN: gradfuse run %s --plugin "$GRADFUSE_BUILD_DIR/examples/plugin.so" --engine eval --check --json | FileCheck %s --check-prefix JSON
gradfuse 1

input a: f32[64, 2]
input b: f32[2, 64]
input c: f32[64, 64]
input d: f32[64, 3]

# CHECK: [[BC:.*]]: f32[2, 64] = matmul(b, c)
# CHECK: [[BCD:.*]]: f32[2, 3] = matmul([[BC]], d)
# CHECK: y: f32[64, 3] = matmul(a, [[BCD]])
# JSON: "order_matmuls": 1
output y = matmul(matmul(matmul(a, b), c), d)

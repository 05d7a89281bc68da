# RUN: gradfuse dump %s --plugin "$GRADFUSE_BUILD_DIR/examples/policy.so" | FileCheck %s
# RUN: gradfuse run %s --plugin "$GRADFUSE_BUILD_DIR/examples/policy.so" --check
gradfuse 1

input q: f32[2, 20, 8]
input k: f32[2, 20, 8]

# CHECK: kernel 0: matmul
# CHECK: kernel 1: rows
# CHECK: kernel 2: matmul
# CHECK: kernel 3: rows
# CHECK: boundary 0 -> 1 at {{.*}}: a barrier stores it
# CHECK: boundary 2 -> 3 at {{.*}}: a barrier stores it
output y = tanh(matmul(softmax(matmul(q, k, transpose_b=true)), k))

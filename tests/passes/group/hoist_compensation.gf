gradfuse 1
# RUN: gradfuse dump %s --pack-constants | FileCheck %s
# RUN: gradfuse dump %s | FileCheck %s --check-prefix=PLAIN
# RUN: gradfuse dump %s --pack-constants --disable hoist_constants | FileCheck %s --check-prefix=PLAIN
# RUN: gradfuse run %s --pack-constants --dim M=20 --check

# The sums of the weight's codes and the folded scales run once, and still fuse as an epilogue.
# CHECK:      kernel 0: rows {{.*}}, only in the first run
# CHECK:        stores {{.*}}: s32[40]
# CHECK-NEXT: kernel 1: rows [40], only in the first run
# CHECK:        stores {{.*}}: f32[40]
# CHECK-NEXT: kernel 2: matmul [M, 40]{{$}}
# CHECK:        stores y
# CHECK-NOT:  {{^}}kernel
# PLAIN-NOT:  first run
input x: u8[M, 96]
input w: s8[40, 96] constant
input x_scale: f32[] constant role step
input x_zero: u8[] constant
input w_scales: f32[40, 1] constant role step
real_x = dequantize(x, x_scale, x_zero)
output y = relu(matmul(real_x, dequantize(w, w_scales), transpose_b=true))

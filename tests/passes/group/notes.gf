gradfuse 1
# RUN: gradfuse dump %s | FileCheck %s
# RUN: gradfuse dump %s | grep -c note: | grep -x 6

input q: f32[3, 20, 8]
input k: f32[3, 30, 8]
input wide: f32[3, 30, 640]
input a: f32[21, 300]
input b: f32[31, 300]
def scores(q, k, keys) = matmul(q, slice(k, -2, 0, keys), transpose_b=true)
def attend(p, v) = matmul(p, slice(v, -2, 0, shape(p)[-1]))

# CHECK-DAG: f32[3, 20, 30] are not fused: an f64 product consumes them
output precise = attend(f64(softmax(scores(q, k, 30))), f64(k))

# CHECK-DAG: f32[3, 20, 29] are not fused: the values' width is over 576
output with_softmax = attend(softmax(scores(q, k, 29)), wide)
# CHECK-DAG: f32[3, 20, 28] are not fused: the values' width is over 576
output with_sigmoid = attend(sigmoid(scores(q, k, 28)), wide)

# With no batch axis, a softmax counts as attention's if a product consumes it.
# CHECK-DAG: f32[21, 31] are not fused: they have no batch axis, and their depth is over 256
output deep = attend(softmax(scores(a, b, 31)), b)
# CHECK-DAG: s32[21, 30] are not fused: they are integers
output integers = attend(softmax(f32(scores(s8(a), s8(b), 30))), b)
# CHECK-DAG: f32[21, 29] are not fused: a slice lies between them and the softmax
output sliced = attend(softmax(slice(scores(a, b, 29), 1, 0, 9)), b)

# A classifier and an MLP get no note.
output classes = softmax(scores(a, b, 28))
output hidden = attend(relu(scores(a, b, 27)), b)

# RUN: opt() { gradfuse opt %s --rules %S/explain.rules "$@"; }
# RUN: opt --explain fold_scale | FileCheck %s
# RUN: opt --explain fold_scale@doubled | FileCheck %s --check-prefix ONE
# RUN: opt --explain fold_scale --disable fold_scale | FileCheck %s --check-prefix DISABLED
# RUN: opt --passes fold_scale,expand --print-each | FileCheck %s --check-prefix EACH
# RUN: not opt --explain fold_scale@absent 2>&1 | FileCheck %s --check-prefix ABSENT
# RUN: not opt --passes simplefy 2>&1 | FileCheck %s --check-prefix UNKNOWN
gradfuse 1

input x: f32[3, 4]

# CHECK: fold_scale matches at plain (softmax)
output plain = softmax(x * 1)
# CHECK: fold_scale does not fire at doubled (softmax): the guard at {{.*}}explain.rules:6:24 is false
output doubled = softmax(x * 2)
# CHECK: fold_scale does not fire at shifted (softmax): the pattern at {{.*}}explain.rules:4:15 wants mul, but finds moved (add)
moved = x + 1
output shifted = softmax(moved)
# CHECK: fold_scale does not fire at columns (softmax): columns (softmax) has axis=0, where the pattern wants -1
output columns = softmax(x * 1, axis=0)
# CHECK: fold_scale: firings in all: 1

# ONE-NOT: at plain
# ONE: does not fire at doubled
# ONE-NOT: at shifted

# DISABLED: fold_scale was not among the rules that ran

# EACH: # after fold_scale
# EACH: plain: f32[3, 4] = softmax(x)
# EACH: # after expand
# EACH-NOT: softmax

# ABSENT: the graph has no value `absent`
# UNKNOWN: unknown pass `simplefy` (did you mean `simplify`?); expected the name of a rule, a pass or a phase

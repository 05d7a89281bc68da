#!/usr/bin/env bash
# Decodes one token from an int8 and an int4 cache, beside the same cache in f32.
#
#     examples/quantized_decoding.sh [KEYS]
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=${GRADFUSE_BUILD_DIR:-$PWD/build}:$PATH
keys=${1:-2048}

body() { grep -v -e '^input' -e '^gradfuse' -e '^symbol' -e '^$' | sed 's/^/    /'; }

echo "As written, the matmul transposes the dequantised keys:"
gradfuse dump examples/decode_int4.gf --stage graph | body
echo
echo "After the layout pass, the codes, scales, zero points and block are permuted instead:"
gradfuse opt examples/decode_int4.gf --passes layout | body
echo

plain='gradfuse 1
input q: f32[8, 4, 1, 128]; input k: f32[8, 1, S, 128]; input v: f32[8, 1, S, 128]
output o = matmul(softmax(matmul(q, k, transpose_b=true) / sqrt(128)), v)'

field() { sed -E "s/.*\"$1\": *([0-9.e+-]+).*/\1/" <<<"$2"; }

# The arguments are a name, the bytes of one cached vector with its scales, and a graph.
row() {
    local report
    report=$(gradfuse run "$3" --dim "S=$keys" --check --repeat 20 --json | tr -d '\n')
    LC_ALL=C printf '%-6s %10d %12d %8d %9.3f\n' "$1" $((2 * 8 * keys * $2 / 1024)) \
        $(($(field scratch_bytes "$report") / 1024)) "$(field kernels "$report")" \
        "$(field run_ms "$report")"
}

echo "One token over $keys keys, each result checked against the reference:"
printf '%-6s %10s %12s %8s %9s\n' cache 'cache KiB' 'scratch KiB' kernels ms
row f32 512 - <<<"$plain"
row int8 $((128 + 8 + 4)) examples/decode_int8.gf
row int4 $((64 + 8 + 2)) examples/decode_int4.gf

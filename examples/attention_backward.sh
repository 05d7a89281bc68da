#!/usr/bin/env bash
# Attention backward with a mask gradient: what fuses, whether it is right, and what that gains.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=${GRADFUSE_BUILD_DIR:-$PWD/build}:$PATH
graph=examples/attention_backward.gf

show() {
    printf '\n== %s\n$ %s\n\n' "$1" "${*:2}"
    "${@:2}"
}

show "What fused" gradfuse dump $graph
show "The check, at a size that the reference interpreter manages quickly" \
    gradfuse run $graph --dim B=2 --dim H=3 --dim S=197 --check
show "Time and memory beside the unfused graph" \
    gradfuse compare $graph --dim B=4 --dim H=4 --dim S=1024 --without fuse_attention

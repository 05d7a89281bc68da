#!/usr/bin/env bash
# Matmul recovery: broadcast, multiply, sum, scale, bias and cast become one matmul.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=${GRADFUSE_BUILD_DIR:-$PWD/build}:$PATH
graph=examples/spelled_matmul.gf

printf 'As written, with a product of 128 x 256 x 96 elements:\n\n'
cat "$graph"

printf '\nAfter the passes:\n\n'
gradfuse opt "$graph"

printf '\nWith and without the rule:\n\n'
gradfuse compare "$graph" --without recover_matmul

printf '\nWith no code generation, as one call of oneDNN:\n\n'
gradfuse run "$graph" --engine eval --check --repeat 5

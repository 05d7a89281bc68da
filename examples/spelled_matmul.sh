#!/usr/bin/env bash
# Matmul recovery: broadcast, multiply, sum, scale, bias and cast become one matmul.
set -euo pipefail
graph=$(dirname "$0")/spelled_matmul.gf
gradfuse=${GRADFUSE:-$(command -v gradfuse || echo "$(dirname "$0")/../build/gradfuse")}

printf 'As written, with a product of 128 x 256 x 96 elements:\n\n'
cat "$graph"

printf '\nAfter the passes:\n\n'
"$gradfuse" opt "$graph"

printf '\nWith and without the rule:\n\n'
"$gradfuse" compare "$graph" --without recover_matmul

printf '\nWith no code generation, as one call of oneDNN:\n\n'
"$gradfuse" run "$graph" --engine eval --check --repeat 5

#!/usr/bin/env bash
# Matmul-gradient fusion: dX, dW and db of a linear layer in two kernels.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=${GRADFUSE_BUILD_DIR:-$PWD/build}:$PATH
graph=examples/linear_backward.gf

printf 'Without the rule, db reads the incoming gradient in a kernel of its own:\n\n'
gradfuse dump "$graph" --disable fuse_linear_grad

printf '\nThe rule finds the sum among the siblings of the matmuls, and places it beside dW:\n\n'
gradfuse opt "$graph"

printf '\nThe kernel for dW then sums what it reads:\n\n'
gradfuse dump "$graph"

printf '\nThe two side by side:\n\n'
gradfuse compare "$graph" --without fuse_linear_grad

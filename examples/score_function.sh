#!/usr/bin/env bash
# A new score function, written as text alone, gets its gradients and a fused backward pass.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=${GRADFUSE_BUILD_DIR:-$PWD/build}:$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

echo "== The forward graph"
cat examples/score_function.gf

echo
echo "== What the backward pass reads: nothing has the size of the scores"
gradfuse grad examples/score_function.gf --forward "$scratch/forward.gf" --backward "$scratch/backward.gf"
grep '^input' "$scratch/backward.gf"

echo
echo "== A whole training step, fused and checked against the reference"
gradfuse grad examples/score_function.gf -o "$scratch/step.gf"
gradfuse run "$scratch/step.gf" --check --no-cache --repeat 5 | tee "$scratch/report"
grep -q extract_mask_gradient "$scratch/report"

echo
echo "== The same with the fusion turned off"
gradfuse run "$scratch/step.gf" --disable fuse_attention --no-cache --repeat 5

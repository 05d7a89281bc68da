#!/usr/bin/env bash
# A pass in C, loaded as a plugin: it picks the cheapest order for a chain of matmuls.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=${GRADFUSE_BUILD_DIR:-$PWD/build}:$PATH
graph=examples/matrix_chain.gf
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
plugin=$scratch/plugin.so
cc -shared -fPIC -Icapi/include examples/plugin.c -o "$plugin"

printf 'The graph after the pass in examples/plugin.c:\n\n'
gradfuse opt "$graph" --plugin "$plugin" --passes order_matmuls

printf '\nWith it and without it:\n\n'
gradfuse compare "$graph" --plugin "$plugin"

#!/usr/bin/env bash
# A pass in C, loaded as a plugin: it picks the cheapest order for a chain of matmuls.
set -euo pipefail
graph=$(dirname "$0")/matrix_chain.gf
build=${GRADFUSE_BUILD_DIR:-$(dirname "$0")/../build}
gradfuse=${GRADFUSE:-$(command -v gradfuse || echo "$build/gradfuse")}
plugin=$build/examples/plugin.so

printf 'The graph after the pass in examples/plugin.c:\n\n'
"$gradfuse" opt "$graph" --plugin "$plugin" --passes order_matmuls

printf '\nWithout it and with it:\n\n'
"$gradfuse" compare "$graph" --plugin "$plugin"

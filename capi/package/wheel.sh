#!/usr/bin/env bash
# wheel.sh TOOLCHAIN WORK RESULT: builds a manylinux wheel with the conda environment TOOLCHAIN, in
# the folder WORK, and leaves it in the folder RESULT. `./dev wheel` provides the tools.
set -euo pipefail
shopt -s inherit_errexit
toolchain=$(realpath "$1") work=$(realpath -m "$2") result=$(realpath -m "$3")
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
tools=$toolchain/bin/$(uname -m)-conda-linux-gnu
stage=$work/stage

build() {
    # conda-forge lacks uthash, and the system's other headers must stay out of sight.
    install -CD -t "$work/include" /usr/include/ut{hash,list}.h
    local definition options=()
    for definition in "CMAKE_C_COMPILER=$tools-gcc" "CMAKE_PREFIX_PATH=$toolchain" \
        "LLVM_CONFIG=$toolchain/bin/llvm-config" "UTHASH_INCLUDE_DIR=$work/include" \
        "GRADFUSE_LLVM_NEEDS=libstdc++.a;libz.a;libzstd.a" \
        "CMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,$toolchain/lib" \
        "CMAKE_SHARED_LINKER_FLAGS=-static-libgcc -Wl,--no-undefined"; do
        options+=(--config-settings "cmake.define.$definition")
    done
    env -u CFLAGS -u LDFLAGS pip wheel -q --disable-pip-version-check --no-deps \
        --no-build-isolation --config-settings "build-dir=$work/cmake" "${options[@]}" -w "$stage" .
}

# auditwheel would rename libgomp, and it could then not give way to the one that PyTorch has.
# shellcheck disable=SC2016 # the loader expands $ORIGIN
add_openmp() {
    local runtime=$1/lib/openmp/libgomp.so.1
    install -D "$toolchain/lib/libgomp.so.1" "$runtime"
    "$tools-strip" "$runtime"
    patchelf --remove-rpath "$runtime"
    patchelf --set-rpath '$ORIGIN/openmp' "$1/lib/libgradfuse.so.0"
    patchelf --set-rpath '$ORIGIN/../lib' "$1/bin/gradfuse"
}

# record PACKAGE FIELD: from conda's record of an installed package.
record() {
    python -c 'import json, sys; print(json.load(sys.stdin)[sys.argv[1]])' "$2" \
        <"$(find "$toolchain/conda-meta" -name "$1-[0-9]*.json")"
}

add_notices() {
    local folder=$1/share/doc/gradfuse/third-party package
    install -D -m 644 capi/package/NOTICES.txt "$folder/NOTICES.txt"
    for package in llvmdev jansson xxhash zlib zstd-static onednn; do
        mkdir "$folder/$package"
        find "$(record "$package" extracted_package_dir)/info/licenses" -type f \
            -exec cp {} "$folder/$package" \;
    done
    sed '/^#/Q' "$toolchain/include/llvm/Support/ConvertUTF.h" >"$folder/llvmdev/ConvertUTF.txt"
    cp /usr/share/doc/libllvm19/copyright "$folder/llvmdev/other-authors.txt"
    mkdir "$folder/gcc" "$folder/uthash"
    cp /usr/share/common-licenses/GPL-3 "$toolchain/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION" \
        "$folder/gcc"
    sed -sn '1,\|\*/|p' "$work"/include/ut*.h >"$folder/uthash/LICENSE"
    for package in llvmdev jansson xxhash zlib zstd-static onednn libgomp "libstdcxx-devel*"; do
        echo "$(record "$package" name) $(record "$package" version) $(record "$package" build)"
    done >>"$folder/NOTICES.txt"
}

rm -rf "$stage"
build
wheel unpack -d "$stage" "$stage"/*.whl >/dev/null
native=$(echo "$stage"/gradfuse-*/gradfuse/native)
add_openmp "$native"
add_notices "$native"
wheel pack -d "$stage" "$native/../.." >/dev/null
install -D "$toolchain/lib/libjansson.so.4" "$stage/libraries/libjansson.so.4"
rm -f "$result"/gradfuse-*.whl
# This adds Jansson, and fails if anything needs a newer system than the tag allows.
LD_LIBRARY_PATH=$stage/libraries auditwheel repair --only-plat --plat "manylinux_2_28_$(uname -m)" \
    -w "$result" "$stage"/*.whl 2>"$stage/log" || { cat "$stage/log" >&2 && exit 1; }
echo "$result"/gradfuse-*.whl

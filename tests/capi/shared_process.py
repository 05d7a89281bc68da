"""A host that loads gradfuse beside other libraries: each argument names a step to take."""

import ctypes
import importlib.util
import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np

LLVM_FUNCTION = "define i32 @twice(i32 %x) {\n  %y = add i32 %x, %x\n  ret i32 %y\n}"
SIZE = 192
SQUARE = f"gradfuse 1\ninput x: f32[{SIZE}, {SIZE}]\noutput y = matmul(x, x)\n"


def operands():
    x = np.random.default_rng(0).integers(-3, 4, (SIZE, SIZE)).astype(np.float32)
    return x, np.einsum("ij,jk->ik", x, x)


def use_gradfuse(engines="jit,eval"):
    import gradfuse

    x, expected = operands()
    for engine in engines.split(","):
        program = gradfuse.Graph.parse(SQUARE).compile(engine=engine, cache=gradfuse.Cache())
        assert np.array_equal(program(x, threads=2), expected)


def load_from_package(package, pattern, scope):
    """With the scope "global", everything that is loaded later sees the library's symbols."""
    (folder,) = importlib.util.find_spec(package).submodule_search_locations
    (path,) = Path(folder).glob(pattern)
    ctypes.CDLL(path, ctypes.RTLD_GLOBAL if scope == "global" else ctypes.RTLD_LOCAL)


def use_triton(scope):
    """Compiles a kernel for a GPU, which takes none."""
    load_from_package("triton", "_C/libtriton*.so", scope)
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def increment(pointer):
        tl.store(pointer, tl.load(pointer) + 1)

    source = triton.compiler.ASTSource(increment, {"pointer": "*fp32"})
    with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
        assert "add.f32" in triton.compile(source, GPUTarget("cuda", 80, 32)).asm["ptx"]


def use_llvmlite(scope):
    load_from_package("llvmlite", "binding/libllvmlite*.so", scope)
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(LLVM_FUNCTION), machine)
    engine.finalize_object()
    assert (
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(engine.get_function_address("twice"))(4) == 8
    )


def use_llvm(path):
    """Another libLLVM, whose symbols everything that is loaded later can see."""
    llvm = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    llvm.LLVMContextCreate.restype = ctypes.c_void_p
    llvm.LLVMContextDispose(ctypes.c_void_p(llvm.LLVMContextCreate()))


def use_onednn(path):
    x, expected = operands()
    y = np.empty_like(x)
    size, plain = ctypes.c_int64(SIZE), ctypes.c_char(b"N")
    source, result = (ctypes.c_void_p(array.ctypes.data) for array in (x, y))
    scaled = (ctypes.c_float(1), source, size, source, size, ctypes.c_float(0), result, size)
    assert (
        ctypes.CDLL(path, ctypes.RTLD_GLOBAL).dnnl_sgemm(plain, plain, size, size, size, *scaled)
        == 0
    )
    assert np.array_equal(y, expected)


def use_openmp(path):
    runtime, members = ctypes.CDLL(path), set()
    work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(
        lambda _: members.add(runtime.omp_get_thread_num())
    )
    runtime.GOMP_parallel(work, None, 2, 0)
    assert members == {0, 1}


def use_torch():
    import torch

    torch.set_num_threads(2)
    assert torch.ones(1 << 20).exp().sum() > 1 << 21


def use_one_pool():
    """The process has only PyTorch's OpenMP runtime, and the library follows its settings."""
    import torch

    import gradfuse

    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    runtimes = {path for path in mapped if re.search(r"/lib(g|i|)omp\d*\b[^/]*$", path)}
    assert len(runtimes) == 1 and "gradfuse/native" not in min(runtimes), runtimes
    torch.set_num_threads(1)
    assert gradfuse.host_info().threads == 1


def use_one_cpu():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def use_no_threads():
    """Runs with the default options must leave no pool behind."""
    import gradfuse

    x, expected = operands()
    before = len(os.listdir("/proc/self/task"))
    for engine in ("jit", "eval"):
        assert np.array_equal(gradfuse.Graph.parse(SQUARE).compile(engine=engine)(x), expected)
    assert len(os.listdir("/proc/self/task")) == before


def use_fork():
    """The child takes the remaining steps."""
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    signal.alarm(60)


if __name__ == "__main__":
    for step in sys.argv[1:]:
        name, *arguments = step.split("=")
        globals()["use_" + name](*arguments)

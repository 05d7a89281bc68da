"""A host that loads gradfuse beside other libraries: each argument names a step to take."""

import ctypes
import os
import signal
import sys

import numpy as np

LLVM_FUNCTION = "define i32 @twice(i32 %x) {\n  %y = add i32 %x, %x\n  ret i32 %y\n}"
SIZE = 192
SQUARE = f"gradfuse 1\ninput x: f32[{SIZE}, {SIZE}]\noutput y = matmul(x, x)\n"


def operands():
    x = np.random.default_rng(0).integers(-3, 4, (SIZE, SIZE)).astype(np.float32)
    return x, np.einsum("ij,jk->ik", x, x)


def use_gradfuse():
    import gradfuse

    x, expected = operands()
    for engine in ("jit", "eval"):
        program = gradfuse.Graph.parse(SQUARE).compile(engine=engine, cache=gradfuse.Cache())
        assert np.array_equal(program(x, threads=2), expected)


def use_llvmlite():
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

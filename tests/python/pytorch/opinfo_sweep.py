"""Every op that is translated or decomposed, against eager, on PyTorch's own samples.

`./dev test-opinfo` runs it, and `-k` chooses ops or kinds. GRADFUSE_OPINFO_SCALE multiplies the
number of samples, and GRADFUSE_OPINFO_SEED chooses others. A test passes only if a program of ours
gave the results or an op raised; where PyTorch ran everything, it is skipped, and `-rs` says why.
"""

import functools
import gc
import logging
import os
import warnings

import opinfo_samples as samples
import pytest
import torch
from opinfo_compare import differences, outcomes
from opinfo_extras import entries
from support import compiled
from torch.utils._pytree import tree_map_only

from gradfuse.pytorch._decompositions import decompositions
from gradfuse.pytorch._ops import TRANSLATIONS

SCALE = int(os.getenv("GRADFUSE_OPINFO_SCALE", "1"))
SEED = int(os.getenv("GRADFUSE_OPINFO_SEED", "0"))

INFOS = {f"{info.name}.{info.variant_test_name}".rstrip("."): info for info in entries()}
# For each kind of test, how many samples of each type share its graph.
KINDS = {
    "f32": {torch.float32: 3},
    "floats": {torch.bfloat16: 2, torch.float16: 1, torch.float64: 1},
    "integers": dict.fromkeys([torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool], 1),
    "strided": {torch.float32: 1},
    "dynamic": {torch.float32: 1},
}
ERROR_SAMPLES = 3
FAILURES = ("could not", "failed")
# What stops tracing under any backend.
UNTRACEABLE = ("DataDependentOutputException", "DynamicOutputShapeException", "derivative for")

# The ends of ops' names, the values on which they are not compared, and why.
EXCLUSIONS = [
    (
        "var_mean var_mean.unbiased std_mean std_mean.unbiased native_layer_norm native_group_norm",
        "inf -inf",
        "eager's running mean of an infinity is NaN or infinite, by its place in the row",
    ),
    (
        "batch_norm native_batch_norm _native_batch_norm_legit instance_norm group_norm",
        "inf -inf",
        "eager folds the statistics and the weight into one factor, and then has inf - inf",
    ),
    (
        "bilinear linear_cross_entropy soft_margin_loss",
        "inf -inf",
        "eager's gradient takes its factors in another order, so other elements meet inf * 0",
    ),
    (
        "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu",
        "inf -inf nan huge",
        "eager's kernel skips masked blocks, and its row maximum can drop a NaN",
    ),
    (
        "elu celu selu hardtanh relu6 hardswish",
        "nan",
        "eager's gradient at NaN differs between its vector loop and the elements left over",
    ),
    (
        "triplet_margin_loss triplet_margin_with_distance_loss",
        "tiny",
        "the gradient is a difference of equal terms, which an FMA does not cancel exactly",
    ),
    (
        "tanhshrink logaddexp2",
        "edges:torch.float64",
        "a sum that cancels shows the last bit of a function, and no wider type can judge it",
    ),
    (
        "fmod remainder __rmod__",
        "edges:torch.float64",
        "eager's vector loop gives NaN where the quotient overflows, and ours is exact",
    ),
    (
        "layer_norm native_layer_norm soft_margin_loss",
        "huge",
        "eager overflows on the way to a finite gradient, and gives NaN",
    ),
    (
        "triplet_margin_loss triplet_margin_with_distance_loss pairwise_distance",
        "edges:torch.int64 edges:torch.int32",
        "eager's sum of powers overflows, and ours does not",
    ),
    (
        "_scaled_dot_product_flash_attention_for_cpu",
        "strided",
        "eager's kernel takes the last stride to be 1, which the public function sees to",
    ),
    (
        "_unsafe_masked_index _unsafe_masked_index_put_accumulate",
        "index edges",
        "they are private, and leave it to the caller to keep indices in range",
    ),
    (
        "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
        "inf -inf nan",
        "we multiply padding like any other zero, and some of eager's kernels skip it",
    ),
    (
        "msort",
        "inf -inf nan zeros",
        "eager's is not stable, so it routes the gradients of ties anyhow",
    ),
]
# Translations that no sample can reach, and why.
UNREACHED = {
    "gradfuse.dropout_mask.default": "its masks are not eager's, so test_dropout.py tests it",
    "gradfuse.linear_scan.default": "PyTorch has no such op, so test_ops.py tests it",
    "aten._grouped_mm.default": "its offsets must fit together, so test_ops.py tests it",
    "aten.lift_fresh.default": "functionalisation turns it into lift_fresh_copy",
}

translated, decomposed, tested = set(), set(), set()


def excluded_values(name):
    return {
        kind
        for names, kinds, _ in EXCLUSIONS
        if any(f".{name}".endswith(f".{end}") for end in names.split())
        for kind in kinds.split()
    }


@functools.cache
def is_ours(name):
    dtypes = (torch.float32, torch.int64)
    return any(samples.calls(INFOS[name], dtype, 1, SEED) for dtype in dtypes)


def run_all(op, copies, calls):
    results = [op(*arguments, **options) for arguments, options in calls]
    return tree_map_only(torch.Tensor, torch.clone, results) if copies else results


class Trial:
    """Calls of one op that share a compiled graph."""

    def __init__(self, name, calls, dynamic=False):
        torch.compiler.reset()
        # A view that is only returned never enters a program.
        copies = any(op.is_view or "unsafe_split" in str(op) for call in calls for op in call.ops)
        self.eager = functools.partial(run_all, INFOS[name].op, copies)
        self.fast, self.record = compiled(self.eager, dynamic=dynamic)
        self.stock = torch.compile(self.eager, backend="aot_eager", dynamic=dynamic)
        self.calls, self.excluded, self.faults = calls, excluded_values(name), []
        self.compare(calls)

    def compare(self, calls):
        """`calls` are like the trial's own. One that eager refuses goes in alone."""
        expected = {
            index: outcomes(self.eager, [call])[0]
            for index, call in enumerate(calls)
            if self.excluded.isdisjoint([call.values, f"{call.values}:{call.dtype}"])
        }
        refused = [index for index, item in expected.items() if isinstance(item, Exception)]
        for chosen in (*([index] for index in refused), expected.keys() - refused):
            mixed = [calls[i] if i in chosen else call for i, call in enumerate(self.calls)]
            self._judge(mixed, {index: expected[index] for index in chosen})

    def _judge(self, calls, expected):
        actual = outcomes(self.fast, calls) if expected else []
        for index, right in expected.items():
            differ = functools.partial(differences, self.eager, calls[index], actual[index])
            if not (found := differ(right)):
                continue
            fault = f"{calls[index]}: {'; '.join(found)}"
            if differ(outcomes(self.stock, calls)[index]):
                self.faults.append(fault)
            else:
                warnings.warn(f"aot_eager differs from eager too: {fault:.200}", stacklevel=1)

    def try_harder_values(self):
        with_nan = "nan" not in self.excluded
        for calls in zip(*(samples.harder(call, with_nan) for call in self.calls), strict=True):
            self.compare(calls)
        dtypes = {x.dtype for call in self.calls for x in call.tensors}
        if self.calls[0].dtype == torch.float32 and torch.int64 in dtypes:
            for index in (-1, -1000, 1000):
                self.compare([samples.misindexed(call, index) for call in self.calls])


def trials(name, calls, dynamic):
    """One for all of `calls`, unless one of them may be what keeps the rest from being compiled."""
    together = Trial(name, calls, dynamic)
    if together.record.programs or len(calls) == 1:
        yield together
    else:
        yield from (Trial(name, [call], dynamic) for call in calls)


def _is_our_failure(reason):
    return any(word in reason for word in FAILURES) and not any(w in reason for w in UNTRACEABLE)


def _noting_use(op, decomposition):
    def decompose(*arguments, **options):
        result = decomposition(*arguments, **options)
        if result is not NotImplemented:
            decomposed.add(op)
        return result

    return decompose


@pytest.fixture(scope="module", autouse=True)
def _watch_decompositions():
    logging.getLogger("torch.__trace").setLevel(logging.WARNING)  # pytest would record it all
    gc.freeze()  # or else each collection walks the whole database
    with pytest.MonkeyPatch.context() as patch:
        for op, decomposition in decompositions().items():
            patch.setitem(decompositions(), op, _noting_use(op, decomposition))
        yield


pytestmark = pytest.mark.filterwarnings("ignore", "always:aot_eager differs", "always:no sample")


def draw(name, kind):
    gradients = kind in ("f32", "strided", "dynamic")
    calls = [
        call
        for dtype, count in KINDS[kind].items()
        for call in samples.calls(INFOS[name], dtype, count * SCALE, f"{SEED} {kind}", gradients)
    ]
    return list(map(samples.strided, calls)) if kind == "strided" else calls


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", INFOS)
def test_op(name, kind):
    tested.add((name, kind))
    if not is_ours(name):
        pytest.skip("it is neither translated nor decomposed")
    if not (calls := draw(name, kind)):
        pytest.skip("it takes none of these types")
    faults, ops, fallbacks = [], set(), []
    for trial in trials(name, calls, kind == "dynamic"):
        if kind not in ("strided", "dynamic"):
            trial.try_harder_values()
        faults += trial.faults
        ops.update(op for program in trial.record.programs for op in program.ops)
        fallbacks += trial.record.fallbacks
    translated.update(ops)
    # The backend survives its own failures, which must not pass for ops that it chose to leave.
    faults += [str(item) for item in fallbacks if _is_our_failure(item.reason)]
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    if not ops:
        pytest.skip(f"PyTorch ran it: {fallbacks[0].reason if fallbacks else 'nothing was traced'}")


@pytest.mark.parametrize("name", [name for name, info in INFOS.items() if info.error_inputs_func])
def test_errors(name):
    if not is_ours(name):
        pytest.skip("it is neither translated nor decomposed")
    calls = samples.refused_calls(INFOS[name], ERROR_SAMPLES * SCALE, SEED)
    if faults := [fault for call in calls for fault in Trial(name, [call]).faults]:
        pytest.fail("\n".join(faults), pytrace=False)


def test_every_translation_was_reached():
    if len(tested) < len(INFOS) * len(KINDS):
        pytest.skip("it needs the whole sweep, in one process")
    # Functionalisation leaves no op that writes.
    unused = {str(op) for op in decompositions().keys() - decomposed if not op._schema.is_mutable}
    warnings.warn(f"no sample used these decompositions: {' '.join(sorted(unused))}", stacklevel=1)
    missed = set(map(str, TRANSLATIONS)) - translated - UNREACHED.keys()
    assert not missed, f"no program holds {' '.join(sorted(missed))}"

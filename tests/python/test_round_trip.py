"""Whatever torch.save takes comes back the same."""

import collections
import contextlib
import gc
import weakref

import numpy as np
import pytest
import tensorcas
import torch
from cases import BEYOND_TORCH_SAVE, CASES, TaggedTensor
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pack_files import content_size
from sameness import same
from torch import nn

FOREIGN = {"tensor_subclass", "user_classes", "whole_module"}


def round_trip(store, value, **options):
    store.save("x", value)
    return store.load("x", **options)


@pytest.mark.filterwarnings("ignore:ComplexHalf", "ignore:TypedStorage")
@pytest.mark.parametrize("name", CASES)
def test_conformance(store, name):
    assert set(BEYOND_TORCH_SAVE) <= set(CASES)
    value = CASES[name]()
    with pytest.warns(tensorcas.UnsafeWarning) if name in FOREIGN else contextlib.nullcontext():
        store.save(name, value)
    for weights_only in {False, name not in FOREIGN}:
        loaded = store.load(name, weights_only=weights_only)
        assert same(value, loaded) is None
        assert same(CASES[name](), loaded) is None
    if isinstance(value, dict):
        assert same(value, store.load(name, keys=list(value), weights_only=False)) is None


def test_a_new_process_loads_what_pytorch_allows_only_after_imports(store, in_new_process):
    store.save("x", CASES["nested_jagged"]())
    assert in_new_process("print(store.load('x')['n'].values().sum().item())") == "27.0"


def with_attribute(tensor):
    tensor.note = {"nested": torch.ones(2)}
    return tensor


def cyclic():
    root = {"w": torch.ones(2), "list": []}
    root["list"].append(root)
    return root


RECORD = np.dtype([("a", "<f4"), ("b", "O"), ("c", ">i2", (2,))], align=True)

MORE = {
    "attribute on a tensor": lambda: with_attribute(torch.ones(3).requires_grad_()),
    "attribute on a parameter": lambda: with_attribute(nn.Parameter(torch.ones(3))),
    "attribute on a conjugate": lambda: with_attribute(torch.tensor([1j]).conj()),
    "sparse parameter": lambda: nn.Parameter(torch.eye(2).to_sparse()),
    "sparse csr": lambda: torch.eye(3).to_sparse_csr(),
    "negated": lambda: torch.tensor([1 + 2j, 3 - 4j]).conj().imag,
    "empty slice": lambda: torch.ones(8)[8:],
    "misaligned mix": lambda: [(base := torch.arange(8.0)).view(torch.uint8)[3:9], base[2:]],
    "cycle": cyclic,
    "counter": lambda: collections.Counter("aab"),
    "odd keys": lambda: {
        None: torch.ones(1),
        (1, 2): torch.ones(2),
        2**70: 1,
        "\ud800": torch.ones(3),
    },
    "version": lambda: {"torch": torch.__version__, "format": torch.channels_last},
    "large arrays": lambda: [
        (grid := np.arange(6000.0).reshape(60, 100)),
        grid,
        grid.T,
        grid[::-1, ::2],
        grid.astype(">f4"),
        grid.astype("datetime64[s]"),
        np.array(["text"] * 2000),
        np.zeros(1000, [("a", "i1"), ("b", "f8")]),
    ],
    "array beside its tensor": lambda: [(array := np.arange(6000.0)), torch.from_numpy(array)[9:]],
    "object arrays": lambda: [np.array([{"a": 1}, None]), np.zeros(2, RECORD)[["a", "b"]]],
    "numpy types": lambda: [
        np.dtype("M8[ns]"),
        RECORD,
        np.float32,
        np.str_("a"),
        np.zeros(2, "U3"),
    ],
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", MORE)
def test_more_shapes_of_object(store, name):
    assert same(MORE[name](), round_trip(store, MORE[name]())) is None


def test_storages_and_generators(store):
    tensor = torch.arange(6, dtype=torch.int16)
    generator = torch.Generator().manual_seed(3)
    loaded = round_trip(store, [tensor[2:], tensor.untyped_storage(), generator])
    assert loaded[1].tolist() == tensor.untyped_storage().tolist()
    assert loaded[0].data_ptr() == loaded[1].data_ptr() + 4
    assert torch.equal(loaded[2].get_state(), generator.get_state())


def test_a_slice_stores_only_its_bytes(store):
    base = torch.randn(1 << 20)
    parts = [base[5000:5005], with_attribute(torch.randn(1 << 20)[7:12])]
    assert store.save("x", parts).logical_bytes == 20 + 20 + 8
    with torch.serialization.safe_globals([TaggedTensor]):
        assert store.save("x", base[:5].as_subclass(TaggedTensor)).logical_bytes == 20


def bytes_behind(tensor):
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage().cpu())


@pytest.mark.parametrize("how", ["save", "save_async"])
def test_a_column_leaves_the_other_columns_out(store, device, how):
    matrix = torch.randn(500, 2000).to(device)
    views = {"column": matrix[:, 3], "row": matrix[7]}
    getattr(store, how)("x", views)
    store.wait()
    assert content_size(store.info("x").stored_bytes) < 40_000
    loaded = store.load("x")
    assert same(views, loaded) is None
    assert bytes_behind(loaded["row"]).view(torch.float32).count_nonzero() == 500 + 2000 - 1


@pytest.mark.skipif("quantized" not in CASES, reason="this PyTorch has no quantized tensors")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_views_of_quantized_and_nested_tensors_leave_the_rest_out(store):
    matrix = torch.quantize_per_tensor(torch.ones(8, 8), 0.5, 0, torch.qint8)
    column = matrix[:, 3]
    for views, count in ([column, column, matrix[2]], 15), ([column, matrix], 64):
        loaded = round_trip(store, views)
        assert same(views, loaded) is None
        assert bytes_behind(loaded[0]).count_nonzero() == count
    assert round_trip(store, [column, matrix.untyped_storage()])[1].tolist() == [2] * 64

    half = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)]).chunk(2, -1)[0]
    loaded = round_trip(store, half)
    assert [part.tolist() for part in loaded.unbind()] == [[[1, 1]] * 2, [[1, 1]] * 3]
    assert loaded.values().count_nonzero() == 10


@pytest.mark.skipif("quantized" not in CASES, reason="this PyTorch has no quantized tensors")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("dtype", "per_byte"), [("quint4x2", 2), ("quint2x4", 4)])
def test_views_of_tensors_with_packed_elements_leave_the_rest_out(store, dtype, per_byte):
    values = (torch.arange(64.0) % 3 + 1).reshape(8, 8)
    matrix = torch.quantize_per_tensor(values, 1, 0, getattr(torch, dtype))
    for view in matrix, matrix[:2], matrix[1], matrix[0, :3]:
        loaded = round_trip(store, view)
        assert (loaded.dtype, loaded.shape) == (view.dtype, view.shape)
        assert torch.equal(loaded.int_repr(), view.int_repr())
        assert bytes_behind(loaded).count_nonzero() == -(-view.numel() // per_byte)


@pytest.mark.parametrize("make", [lambda: nn.LazyLinear(3), nn.LazyBatchNorm1d])
def test_a_lazy_module_that_has_not_run(store, make):
    state = make().state_dict()
    loaded = round_trip(store, state)
    assert {key: (type(value), value.requires_grad) for key, value in loaded.items()} == {
        key: (type(value), value.requires_grad) for key, value in state.items()
    }
    module = make()
    store.load_into("x", module)
    assert module(torch.ones(2, 3)).shape == (2, 3)


def test_loaded_memory_is_ordinary_and_freed_at_once(store):
    loaded = round_trip(store, {"t": torch.ones(4), "a": np.ones(5000)})
    loaded["t"].resize_(100)
    loaded["a"] += 1
    gc.disable()
    try:
        storage = weakref.ref(loaded["t"].untyped_storage())
        del loaded
        assert storage() is None
    finally:
        gc.enable()


def test_default_device_and_inference_mode_do_not_interfere(store):
    value = {"t": torch.ones(4), "a": np.ones(5000)}
    with torch.device("meta"), torch.inference_mode():
        loaded = round_trip(store, value)
    assert same(value, loaded) is None


DTYPES = [torch.uint8, torch.bfloat16, torch.float32, torch.int64, torch.complex128]


@st.composite
def views(draw):
    """Random views of two random storages."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    bases = [torch.randint(256, (1 << 20,), dtype=torch.uint8, generator=generator) for _ in "ab"]
    result = []
    for _ in range(draw(st.integers(1, 5))):
        flat = draw(st.sampled_from(bases)).view(draw(st.sampled_from(DTYPES)))
        shape = draw(st.lists(st.integers(0, 9), max_size=3))
        strides = [draw(st.integers(0, 9) | st.integers(0, 1000)) for _ in shape]
        result.append(flat.as_strided(shape, strides, draw(st.integers(0, 40_000))))
    return result


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(views())
def test_any_views_keep_values_strides_and_sharing(store, value):
    loaded = round_trip(store, value)
    assert same(value, loaded) is None
    assert_only_elements_are_set(loaded)


def test_views_that_cross_megabytes(store, device):
    base = torch.randint(1, 256, (5 << 20,), dtype=torch.uint8).to(device)
    value = [
        base[1000 : 1000 + (1 << 20)],
        base.as_strided((5, 3, 70_000), (1_000_003, 100_000, 1), 17),
        base.view(torch.int64).as_strided((300, 300), (1001, 1000), 5),
        base[-3:],
    ]
    loaded = round_trip(store, value)
    assert same(value, loaded) is None
    assert_only_elements_are_set(store.load("x", "cpu"))


def assert_only_elements_are_set(tensors):
    for tensor in tensors:
        size = tensor.element_size()
        strides = [*(stride * size for stride in tensor.stride()), 1]
        if tensor.numel():
            place = (*tensor.shape, size), strides, tensor.storage_offset() * size
            bytes_behind(tensor).as_strided(*place).zero_()
    assert not any(bytes_behind(tensor).any() for tensor in tensors)


def test_small_tensors_of_one_layout_each_keep_their_own_kind_and_memory(store):
    def make():
        shared = torch.arange(6.0).view(2, 3)
        kinds = {
            "plain": lambda: torch.ones(2, 3),
            "transposed": lambda: torch.arange(6.0).view(3, 2).t(),
            "with_gaps": lambda: torch.arange(12.0).view(2, 6)[:, ::2],
            "expanded": lambda: torch.ones(3).expand(2, 3),
            "with_gradient": lambda: torch.ones(2, 3, requires_grad=True),
            "parameter": lambda: nn.Parameter(torch.ones(2, 3)),
            "conjugated": lambda: torch.full((2, 3), 1j).conj(),
            "storage": lambda: torch.arange(6.0).untyped_storage(),
            "quantized": lambda: torch.quantize_per_tensor(torch.ones(2, 3), 0.5, 0, torch.qint8),
            "shared": lambda: shared.view(2, 3),
        }
        return {name: [each(), each()] for name, each in kinds.items()}

    loaded = round_trip(store, make())
    assert same(make(), loaded) is None
    loaded["plain"][0].zero_()
    loaded["shared"][0].zero_()
    assert loaded["plain"][1].all() and not loaded["shared"][1].any()
    assert all(each.is_meta for each in store.load("x", "meta", keys=["plain"])["plain"])


def test_tens_of_thousands_of_tensors_come_back_in_their_places(store):
    # With so many, a load looks them up in the order of their addresses.
    values = [i % 17_000 for i in range(18_000)]
    loaded = round_trip(store, [torch.tensor([each]) for each in values])
    assert torch.cat(loaded).tolist() == values

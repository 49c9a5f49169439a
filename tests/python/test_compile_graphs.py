"""The compile cache in this process, on graphs of matrix products, which need no compiler."""

import re
import types
import warnings

import pytest
import tensorcas
import torch
from manual import run_manual
from pack_files import packs_in, ruin
from tensorcas import compile_cache
from tensorcas.compile_cache import Bundle, _graphs, _kernels, _patches, _tuning, standalone
from test_cli import run

LIBRARY = torch.library.Library("tensorcas_test", "DEF")
LIBRARY.define("by_size(Tensor x) -> Tensor")
LIBRARY.impl(
    "by_size", lambda x: x @ x.T if x.shape[0] > 8 else x.T @ x, "CompositeImplicitAutograd"
)
X = torch.arange(9.0).view(3, 3)


def square(x):
    return x @ x


def cube(x):
    return x @ x @ x


def by_size(x):
    return torch.ops.tensorcas_test.by_size(x)


@pytest.fixture(autouse=True)
def new_machine(tmp_path, monkeypatch):
    """Returns a function that forgets all that PyTorch has in memory and in its folders."""
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._inductor.utils import clear_caches
    from torch.compiler._cache import CacheArtifactManager

    machines = iter(range(100))

    def forget():
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        clear_caches()
        CacheArtifactManager.clear()
        _graphs._hot_loaded.clear()
        AOTAutogradCache.get_remote_cache.cache_clear()
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            monkeypatch.setenv(variable, str(tmp_path / f"machine{next(machines)}"))

    forget()
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        yield forget
    compile_cache.disable()


def hits(function=square, x=X, **options):
    """Whether PyTorch itself says that it compiled nothing."""
    counters = torch._dynamo.utils.counters
    counters.clear()
    assert torch.compile(function, **options)(x).equal(function(x))
    return (
        counters["aot_autograd"]["autograd_cache_hit"] > 0
        and counters["inductor"]["fxgraph_cache_miss"] == 0
    )


def test_shape_variants_of_a_key_live_side_by_side(store, new_machine):
    cache = compile_cache.enable(store)
    inputs = [torch.ones(4, 3), torch.ones(12, 3)]
    assert [hits(by_size, x, dynamic=True) for x in inputs] == [False, False]
    first, second = cache.entries("aot-autograd")
    assert first.key == second.key
    for rows in (5, 13):
        new_machine()
        assert hits(by_size, torch.ones(rows, 3), dynamic=True)


def test_a_warm_folder_does_not_keep_the_store_cold_and_a_miss_is_explained(
    store, folder, new_machine
):
    assert not hits()
    torch._dynamo.reset()
    compile_cache.enable(store)
    hits()
    new_machine()
    assert hits()
    assert not hits(x=X.double())
    for why in (compile_cache.why(), run("cache", folder, "why")):
        assert re.search(r"had +example_inputs.*float32.*\n +wanted +example_inputs.*float64", why)


def test_damage_and_a_read_only_store_never_fail_a_compile(store, folder, new_machine):
    compile_cache.enable(store)
    hits()
    for pack in packs_in(folder):
        if pack.stat().st_size > 4000:  # A smaller one would lose its record too.
            ruin(pack, 0, 2000)
    new_machine()
    with warnings.catch_warnings(action="error", category=tensorcas.CacheWarning):
        assert not hits()
    assert sum(each.errors for each in compile_cache.counters().values()) > 0

    new_machine()
    compile_cache.enable(tensorcas.Store(folder, readonly=True))
    assert (hits(), hits(cube)) == (True, False)
    assert not any(each.errors for each in compile_cache.counters().values())


def test_stock_pytorch_shares_a_server_both_ways(tmp_path, redis_server, new_machine, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_REDIS_URL", redis_server.url)
    with (
        torch._inductor.config.patch(fx_graph_remote_cache=True),
        torch._functorch.config.patch(enable_remote_autograd_cache=True),
    ):
        assert not hits()
        for stock, is_served in [("none", False), ("both", True)]:
            new_machine()
            redis_server.client.delete("none", *redis_server.client.keys("tensorcas:*"))
            compile_cache.enable(tmp_path / stock, stock=stock)
            assert hits() == is_served
        assert not hits(cube)
        compile_cache.disable()
        new_machine()
        assert hits(cube)


def test_the_host_and_port_are_honoured(store, redis_server, monkeypatch):
    redis_server.client.config_set("requirepass", "")
    monkeypatch.setenv("TORCHINDUCTOR_REDIS_HOST", "127.0.0.1")
    monkeypatch.setenv("TORCHINDUCTOR_REDIS_PORT", str(redis_server.port))
    compile_cache.enable(store).put("a", "key", b"value")
    assert redis_server.client.info("keyspace")["db0"]["keys"] == 1


def test_a_remote_that_cannot_be_set_up_leaves_the_store_working(store, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_REDIS_URL", "redis://127.0.0.1:none")
    with pytest.warns(tensorcas.CacheWarning, match="no number"):
        cache = compile_cache.enable(store)
    hits()
    assert len(cache.entries("fx-graph")) == 1


def test_dynamos_profile_reaches_a_new_machine(store, new_machine):
    compile_cache.enable(store)
    with torch.compiler.config.patch(job_id="job"):
        for graphs in (2, 1):
            new_machine()
            compiled = torch.compile(square)
            for size in (2, 3, 4):
                compiled(torch.ones(size, size))
            assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs


def test_autotuning_reaches_a_new_machine(store, new_machine):
    import triton
    from torch._inductor.runtime import autotune_cache
    from torch._inductor.runtime.runtime_utils import cache_dir

    configs = [triton.Config({"XBLOCK": size}, num_warps=4, num_stages=1) for size in (64, 128)]
    meta = {"backend_hash": "a gpu"}
    compile_cache.enable(store)
    for is_tuned in (False, True):
        new_machine()
        with torch._guards.compile_context(torch._guards.CompileContext(None)):
            autotune_cache.AutotuneCacheBundler.begin_compile(meta, code="code")
            for kernel, settings in [("a", meta), ("b", {**meta, "autotune_local_cache": False})]:
                cache = autotune_cache.AutotuneCache.create(
                    settings, f"{cache_dir()}/xy/{kernel}.py", "configs"
                )
                assert cache.read_best(settings, configs) == (configs[1] if is_tuned else None)
                cache.save(configs[1], 1000)
            autotune_cache.AutotuneCacheBundler.end_compile()
    counters = compile_cache.counters()
    assert [counters[name].hits for name in ("autotune", "bundled-autotune", "local-autotune")] == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("page", ["docs/compile-cache.md", "docs/compiled-code.md"])
def test_the_python_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_manual(page)


def test_a_missing_hook_warns_once_and_the_rest_goes_on(monkeypatch):
    pending = {"pgo": [_tuning.patch_pgo], "cpu_vec_isa": [_kernels.patch_cpu_vec_isa]}
    monkeypatch.setattr(_patches, "_pending", pending)
    monkeypatch.setattr(_patches, "_has_warned", False)
    with pytest.warns(tensorcas.CacheWarning, match="does less.*should_use_remote") as caught:
        for name in ("torch._dynamo.pgo", "torch._inductor.cpu_vec_isa"):
            _patches.patch(types.ModuleType(name))
    assert len(caught) == 1


def test_bundles_are_traded_with_stock_pytorch(tmp_path, new_machine):
    for function in (square, cube):
        hits(function)
        saved_twice, _ = torch.compiler.save_cache_artifacts()
    bundle = Bundle(saved_twice, saved_twice)
    assert {kind: len(keys) for kind, keys in bundle.info().items()} == {
        "inductor": 2,
        "aot_autograd": 2,
    }
    new_machine()
    torch.compiler.load_cache_artifacts(bytes(bundle))
    assert hits(square) and hits(cube)

    (tmp_path / "in").write_bytes(saved_twice)
    run("cache", tmp_path / "imported", "import", tmp_path / "in")
    new_machine()
    cache = compile_cache.enable(tmp_path / "imported")
    with compile_cache.record() as recorded:
        assert hits(square) and not hits(x=X.double())
    exported = Bundle.from_cache(cache)
    compile_cache.disable()
    new_machine()
    torch.compiler.load_cache_artifacts(bytes(exported))
    assert hits(cube) and hits(x=X.double())

    recorded.add("from the future", "key", b"content")
    new_machine()
    cache = compile_cache.enable(tmp_path / "empty")
    assert Bundle(bytes(recorded)).load().skipped == {"from the future": ["key"]}
    assert hits(square) and hits(x=X.double())
    assert cache.entries("fx-graph") == []


def compile_standalone(store, name, **options):
    def backend(graph, inputs):
        return standalone.compile(store, name, graph, inputs, **options)

    torch._dynamo.reset()
    is_dynamic = options.get("dynamic_shapes", "from_graph") != "from_example_inputs"
    assert torch.compile(square, backend=backend, dynamic=is_dynamic)(X).equal(square(X))


@pytest.mark.parametrize("aot", [False, True])
@pytest.mark.parametrize("mode", ["from_example_inputs", "from_tracing_context", "from_graph"])
def test_a_standalone_artifact_loads_in_each_mode(store, new_machine, mode, aot):
    compile_standalone(store, "a", dynamic_shapes=mode, aot=aot)
    new_machine()
    x = torch.ones(5, 5)
    arguments = [X] if mode == "from_example_inputs" else [5, x]
    (result,) = standalone.load(store, "a")(*arguments)
    assert result.equal(square(arguments[-1]))
    with pytest.raises(tensorcas.InvalidArgumentError, match=r"dtype == torch\.float32"):
        standalone.load(store, "a")(*arguments[:-1], arguments[-1].double())
    assert torch._dynamo.utils.counters["inductor"]["fxgraph_cache_miss"] == 0


@pytest.mark.parametrize("form", ["binary", "unpacked"])
def test_standalone_artifacts_are_traded_with_stock_pytorch(
    store, folder, tmp_path, new_machine, form
):
    from torch._inductor.standalone_compile import CompiledArtifact

    graph = torch.fx.symbolic_trace(lambda x: (x @ x,))
    torch._inductor.standalone_compile(graph, [X], dynamic_shapes="from_example_inputs").save(
        path=str(tmp_path / "stock"), format=form
    )
    run("cache", folder, "import", tmp_path / "stock", "--name=a")
    new_machine()
    assert standalone.load(store, "a")(X)[0].equal(square(X))

    target = tmp_path / "ours"
    if form == "unpacked":
        target.mkdir()
        (target / "notes").write_text("mine")
        standalone.export(store, "a", target, format=form)
        compile_standalone(store, "b")
        with pytest.raises(tensorcas.IoError, match="other compiled graphs"):
            standalone.export(store, "b", target, format=form)
        standalone.remove(store, "b")
    standalone.export(store, "a", target, format=form)
    new_machine()
    assert CompiledArtifact.load(path=str(target), format=form)(X)[0].equal(square(X))
    assert form == "binary" or (target / "notes").read_text() == "mine"
    assert standalone.names(store) == ["a"]


def by_parity(x):
    return (x @ x.T if x.shape[0] % 2 == 0 else x.T @ x,)


@pytest.mark.parametrize("aot", [False, True])
@pytest.mark.parametrize("tracer", ["dynamo", "make_fx", "compiler"])
def test_a_standalone_graph_refuses_sizes_that_break_its_conditions(
    store, tmp_path, new_machine, tracer, aot
):
    from torch.fx.experimental.proxy_tensor import make_fx

    function = (lambda x: (by_size(x),)) if tracer == "compiler" else by_parity
    example, good, bad = torch.ones(10, 3), torch.ones(13, 5)[1:], torch.ones(7, 5)
    made = []

    def backend(graph, inputs):
        made.append(standalone.compile(store, "a", graph, inputs, aot=aot))
        return made[-1]

    for _ in range(2):  # The second finds the graph in the cache.
        new_machine()
        if tracer == "dynamo":
            torch.compile(function, backend=backend, dynamic=True)(example)
        elif tracer == "make_fx":
            backend(make_fx(function, tracing_mode="symbolic")(example), [example])
        else:
            backend(torch.fx.symbolic_trace(function), [example])
    form = "binary" if aot else "unpacked"
    standalone.export(store, "a", tmp_path / "out", format=form)
    standalone.import_path(store, tmp_path / "out", "b")
    new_machine()
    for call in (*made, standalone.load(store, "a"), standalone.load(store, "b")):
        assert call(*(good.shape if tracer == "dynamo" else ()), good)[0].equal(function(good)[0])
        with pytest.raises(tensorcas.InvalidArgumentError, match=r"condition .*(% 2|[89] <|> 8)"):
            call(*(bad.shape if tracer == "dynamo" else ()), bad)


@pytest.mark.parametrize("aot", [False, True])
def test_a_standalone_graph_saved_without_conditions_gets_those_of_its_entry(
    store, tmp_path, new_machine, aot
):
    def backend(graph, inputs):
        stock = torch._inductor.standalone_compile(graph, inputs, aot=aot)
        stock.save(path=str(tmp_path / "stock"))
        return stock

    torch.compile(by_parity, backend=backend, dynamic=True)(torch.ones(10, 3))
    standalone.import_path(store, tmp_path / "stock", "a")
    new_machine()
    assert standalone.load(store, "a")(4, 5, torch.ones(4, 5))[0].shape == (4, 4)
    with pytest.raises(tensorcas.InvalidArgumentError, match="% 2"):
        standalone.load(store, "a")(7, 5, torch.ones(7, 5))


def import_stock(store, folder, graph, inputs, **options):
    torch._inductor.standalone_compile(graph, inputs, **options).save(path=str(folder / "stock"))
    standalone.import_path(store, folder / "stock", "a")
    return standalone.load(store, "a")


@pytest.mark.parametrize("aot", [False, True])
@pytest.mark.parametrize("with_a_size", [False, True])
def test_a_stock_graph_whose_conditions_are_lost_serves_only_its_examples_sizes(
    store, tmp_path, with_a_size, aot
):
    def inputs(rows):
        return [torch.ones(rows, 3), 3] if with_a_size else [torch.ones(rows, 3)]

    function = (lambda x, n: (by_size(x[:, :n]),)) if with_a_size else (lambda x: (by_size(x),))
    loaded = import_stock(store, tmp_path, torch.fx.symbolic_trace(function), inputs(10), aot=aot)
    assert loaded(*inputs(10))[0].equal(function(*inputs(10))[0])
    with pytest.raises(tensorcas.InvalidArgumentError, match=r"size\(\) == \(10, 3\)"):
        loaded(*inputs(7))


@pytest.mark.skipif(torch.__version__ < "2.12", reason="its Inductor takes no bool as an input")
def test_a_stock_graph_refuses_what_differs_from_its_constants(store, tmp_path):
    def function(x, unread, scale, flag):
        return (torch.addmm(x, x, x, alpha=scale, beta=unread.shape[0]),)

    example = [X, torch.ones(4), 2.5, True]
    graph = torch.fx.symbolic_trace(function)
    loaded = import_stock(store, tmp_path, graph, example, dynamic_shapes="from_example_inputs")
    assert loaded(*example)[0].equal(function(*example)[0])
    for at, other in enumerate([X.double(), torch.ones(5), 2, False]):
        with pytest.raises(tensorcas.InvalidArgumentError, match=rf"condition inputs\[{at}\]"):
            loaded(*example[:at], other, *example[at + 1 :])


def test_a_standalone_graph_for_fixed_sizes_refuses_other_numbers(store):
    graph = torch.fx.symbolic_trace(lambda x, rows: (x[:rows] @ x,))
    standalone.compile(store, "a", graph, [X, 2], dynamic_shapes="from_example_inputs")
    assert standalone.load(store, "a")(X, 2)[0].equal(X[:2] @ X)
    with pytest.raises(tensorcas.InvalidArgumentError, match=r"inputs\[1\] == 2"):
        standalone.load(store, "a")(X, 3)


def test_a_stock_graph_is_saved_only_if_its_sizes_are_fixed(store):
    graph = torch.fx.symbolic_trace(lambda x: (by_size(x),))
    stock = torch._inductor.standalone_compile
    standalone.save(store, "a", stock(graph, [X], dynamic_shapes="from_example_inputs"))
    with pytest.raises(tensorcas.InvalidArgumentError, match="from_example_inputs"):
        standalone.save(store, "b", stock(graph, [X], dynamic_shapes="from_graph"))
    assert standalone.names(store) == ["a"]


def test_an_artifact_of_another_build_is_refused(store, monkeypatch):
    from torch._inductor import codecache

    compile_standalone(store, "a")
    theirs = f"{torch.__version__} (build {codecache.torch_key().hex()[:12]})"
    monkeypatch.setattr(codecache, "torch_key", lambda: bytes(32))
    monkeypatch.setattr(torch, "__version__", "9.9")
    with pytest.raises(tensorcas.FormatError) as caught:
        standalone.load(store, "a")
    assert f"PyTorch {theirs}, and this is 9.9 (build 000000000000)" in str(caught.value)

"""Hugging Face models, from a store and into a folder of shards."""

import json

import huggingface_hub
import peft
import pytest
import safetensors
import tensorcas
import tokenizers
import torch
import transformers
from manual import run_manual
from pack_files import packs_in, ruin
from tensorcas import _read_ahead
from tensorcas.transformers import from_pretrained
from test_cli import run
from transformers import AutoModelForCausalLM

TOKENS = torch.arange(6)[None]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def assert_same_model(ours, theirs):
    assert (type(ours), ours.training) == (type(theirs), theirs.training)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert torch.equal(ours(TOKENS).logits, theirs(TOKENS).logits)


@pytest.fixture
def model():
    config = transformers.GPT2Config(
        vocab_size=64, n_positions=8, n_embd=8, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.fixture
def base(model, store, tmp_path):
    model.generation_config.max_new_tokens = 5
    model.save_pretrained(tmp_path / "base", max_shard_size=3000)
    store.import_path(tmp_path / "base", "base")
    return tmp_path / "base"


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (AutoModelForCausalLM, {}),
        (AutoModelForCausalLM, {"dtype": torch.bfloat16, "attn_implementation": "eager"}),
        (transformers.GPT2LMHeadModel, {"device_map": "cpu", "n_layer": 1}),
        (transformers.AutoModelForTokenClassification, {"num_labels": 5}),
    ],
)
def test_it_gives_what_the_folder_gives(store, base, cls, options):
    torch.manual_seed(0)
    ours = from_pretrained(cls, store, "base", **options)
    torch.manual_seed(0)
    theirs = cls.from_pretrained(base, **options)
    assert_same_model(ours, theirs)
    assert ours.config._attn_implementation == theirs.config._attn_implementation
    with pytest.raises(ValueError, match="Repo id"):  # Or libraries would ask the Hub about it.
        huggingface_hub.utils.validate_repo_id(ours.name_or_path)
    if ours.can_generate():
        assert ours.generation_config.max_new_tokens == 5
        assert ours.lm_head.weight is ours.transformer.wte.weight


@pytest.mark.parametrize("window", [0, 2000, 10**9])
def test_reading_ahead_serves_any_order_and_holds_only_its_window(store, monkeypatch, window):
    monkeypatch.setattr(_read_ahead, "_BATCH_BYTES", 800)
    monkeypatch.setattr(_read_ahead, "_WINDOW_BYTES", window)
    state = {f"w{i}": row.view(10, 10).t() for i, row in enumerate(torch.randn(30, 100))}
    store.save("a", state := state | {"empty": torch.ones(0), "tied": state["w29"]})
    with store.open("a") as file:
        parts = file._slices()
        ahead = _read_ahead.ReadAhead(list(parts.values()))
        for key in "w0", "w1", "w3", "w20", "w2", "w20", "w29", "empty", "tied":
            tensor = ahead.take(parts[key])
            assert tensor is not None or key in ("w2", "w20") or window == 0
            assert tensor is None or torch.equal(tensor, state[key])
            assert 400 * sum(len(each.tensors) for each in ahead._batches) <= 2 * window + 1200
        ahead.close()


def test_damage_that_is_met_while_reading_ahead_is_raised(store, folder, model):
    model.resize_token_embeddings(50_000, mean_resizing=False)
    store.save("a", model.state_dict())
    (pack,) = packs_in(folder)
    ruin(pack, pack.stat().st_size // 2)
    with pytest.raises(tensorcas.CorruptError):
        from_pretrained(AutoModelForCausalLM, store, "a", config=model.config)


def test_a_saved_state_dict_needs_its_config_and_its_key(store, model):
    state = {f"_orig_mod.{key}": value for key, value in model.state_dict().items()}
    store.save("a", {"model": state, "other": {"w": torch.ones(1)}})
    options = {"config": model.config, "key": "model"}
    assert_same_model(from_pretrained(AutoModelForCausalLM, store, "a", **options), model)
    for change, message in (
        ({"config": None}, "pass config="),
        ({"key": None}, "with key="),
        ({"key": "other"}, "none of the weights"),
        ({"base": "a"}, "not an adapter"),
    ):
        with pytest.raises(tensorcas.InvalidArgumentError, match=message):
            from_pretrained(AutoModelForCausalLM, store, "a", **options | change)


@pytest.mark.parametrize("cls", [AutoModelForCausalLM, peft.AutoPeftModelForCausalLM])
def test_an_adapter_finds_its_base(store, base, tmp_path, cls):
    lora = peft.LoraConfig(
        task_type="CAUSAL_LM",
        init_lora_weights=False,
        fan_in_fan_out=True,
        modules_to_save=["ln_f"],
    )
    tuned = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), lora)
    torch.nn.init.normal_(tuned.transformer.ln_f.modules_to_save["default"].weight)
    tuned.save_pretrained(tmp_path / "lora")
    store.import_path(tmp_path / "lora", "lora")
    theirs = cls.from_pretrained(tmp_path / "lora")
    assert torch.equal(theirs(TOKENS).logits, tuned.eval()(TOKENS).logits)
    assert_same_model(from_pretrained(cls, store, "lora"), theirs)  # It names the folder.
    base.rename(tmp_path / "gone")
    assert_same_model(from_pretrained(cls, store, "lora", base="base"), theirs)
    store.copy("base", str(base))
    assert_same_model(from_pretrained(cls, store, "lora"), theirs)
    with pytest.raises(tensorcas.InvalidArgumentError, match="is an adapter"):
        store.export("lora", tmp_path / "out", max_shard_size="1GB")


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_a_tokenizer_loads_and_its_added_tokens_resize_an_adapters_base(store, base, tmp_path):
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(70)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    model = AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(70)
    tuned = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    tuned.save_pretrained(tmp_path / "lora")
    tokenizer.save_pretrained(tmp_path / "lora")
    store.import_path(tmp_path / "lora", "lora")
    cls = peft.AutoPeftModelForCausalLM
    assert_same_model(from_pretrained(cls, store, "lora", base="base"), tuned.eval())

    from_pretrained(transformers.AutoTokenizer, store, "lora/").save_pretrained(tmp_path / "again")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "again").encode("w69") == [69]
    assert from_pretrained(transformers.AutoConfig, store.path, "base", n_head=4).n_head == 4
    with pytest.raises(tensorcas.NotFoundError, match="no store"):
        from_pretrained(cls, tmp_path / "mistyped", "base")
    assert not (tmp_path / "mistyped").exists()


def test_a_models_own_code_runs_only_if_it_is_trusted(store, base, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.syspath_prepend(tmp_path / "m")
    code = "import transformers\nclass Own(transformers.GPT2LMHeadModel): pass\n"
    (base / "own.py").write_text(code)
    config = json.loads((base / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "own.Own"}
    (base / "config.json").write_text(json.dumps(config))
    store.import_path(base, "own")
    for trust, name in (False, "GPT2LMHeadModel"), (True, "Own"):
        loaded = from_pretrained(AutoModelForCausalLM, store, "own", trust_remote_code=trust)
        assert type(loaded).__name__ == name


def test_shards_hold_a_tied_weight_once_and_stock_transformers_loads_them(store, model, tmp_path):
    state = {f"module.{key}": value for key, value in model.state_dict().items()}
    store.save("a", {"model": state, "step": 1})
    out = tmp_path / "out"
    store.export("a", out, key="model", max_shard_size=3000)
    index = json.loads((out / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(each.nbytes for each in model.parameters())
    shards = set(index["weight_map"].values())
    assert len(shards) > 2
    for shard in shards:
        with safetensors.safe_open(out / shard, "pt") as file:
            assert sum(file.get_tensor(key).nbytes for key in file.keys()) <= 3000  # noqa: SIM118
    model.config.save_pretrained(out)
    assert_same_model(AutoModelForCausalLM.from_pretrained(out), model)

    assert store.export("a", f"{tmp_path}/whole/", key="model").files == 2
    for options, message in (
        ({}, "'step' is not a dense"),
        ({"max_shard_size": "5XB"}, "not a size"),
    ):
        with pytest.raises(tensorcas.Error, match=message):
            store.export("a", f"{tmp_path}/bad/", **options)
    assert not (tmp_path / "bad").exists()


def test_an_imported_model_is_sharded_anew_with_its_config(folder, model, base, tmp_path):
    run("export", folder, "base", tmp_path / "out", "--max-shard-size", "1 MiB")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "config.json",
        "generation_config.json",
        "model-00001-of-00001.safetensors",
        "model.safetensors.index.json",
    ]
    assert_same_model(AutoModelForCausalLM.from_pretrained(tmp_path / "out"), model)


@pytest.mark.filterwarnings("ignore:Could not find a config file")
def test_the_python_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_manual("docs/pretrained.md")

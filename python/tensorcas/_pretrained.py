"""Builds a Hugging Face model from a snapshot. Its weights pass through no file.

transformers takes a config and a state dict in the place of a folder, and still does all the rest:
it renames old keys, ties weights, places them on devices and quantizes them.
"""

import contextlib
import copy
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled
from transformers.models.auto.auto_factory import _get_model_class

from . import _core
from ._keys import Key
from ._lazy import TensorSlice
from ._read_ahead import ReadAhead
from ._store import Store, StoreLike, existing_store
from .errors import InvalidArgumentError

_CONFIG, _GENERATION, _ADAPTER = "config.json", "generation_config.json", "adapter_config.json"
_CONVERTING = ("dtype", "torch_dtype", "device_map", "quantization_config", "distributed_config")
"""A config would take these for its own."""
_SHARDING = ("distributed_config", "tp_plan", "tp_size", "device_mesh")
_WEIGHT_SUFFIXES = r"\.(safetensors|bin|pth?|ckpt|distcp|gguf|h5|msgpack|onnx|onnx_data|ot|tflite)"
_IN_STORE = "tensorcas:"
"""No repository has such a name, so PEFT and its like never ask the Hub about a snapshot."""
_TAKES_SLICES = int(transformers.__version__.partition(".")[0]) >= 5


def from_pretrained(
    cls: Any,
    store: StoreLike,
    name: str,
    *,
    key: Key | None = None,
    base: str | None = None,
    **options: Any,
) -> Any:
    """Build a Hugging Face model from a snapshot, as `cls.from_pretrained` would from a folder.

    Args:
        cls: A model class, an Auto class, or one of PEFT's such as AutoPeftModelForCausalLM. The
            class of a tokenizer, a processor or a config works too.
        name: An imported model folder, or a snapshot that you saved. The latter has no config, so
            pass `config=` too.
        key: The part of the snapshot that is the state dict, such as "model".
        base: For a PEFT adapter, the snapshot of its base model. The default is the base that the
            adapter names. If the store lacks that, transformers looks for it elsewhere.
        **options: Passed on to `cls.from_pretrained`.
    """
    if not callable(getattr(cls, "from_pretrained", None)):
        raise TypeError(f"cls must be a class such as AutoModelForCausalLM, not {cls!r}")
    if options.get("variant") or options.get("gguf_file"):
        raise InvalidArgumentError(
            "a snapshot has one set of weights; leave out variant and gguf_file, or export it"
        )
    if subfolder := options.pop("subfolder", ""):
        name = f"{name.removesuffix('/')}/{subfolder}"
    store = existing_store(store)
    name = name if name in store else name.removesuffix("/")
    if _needs_no_weights(cls):
        return _without_weights(cls, store, name, options)
    files = _files_of(store, name)
    if _ADAPTER in files:
        return _with_adapter(cls, store, name, files, base, options)
    if base is not None or hasattr(cls, "_target_peft_class"):
        raise InvalidArgumentError(
            f"{name!r} has no {_ADAPTER}, so it is not an adapter; load it with a class of "
            "transformers, and without base="
        )
    return _model(cls, store, name, files, key, options)


def _files_of(store: Store, name: str) -> list[str]:
    try:
        return store.files(name)
    except InvalidArgumentError:
        return []  # It was saved, and not imported.


def _needs_no_weights(cls: Any) -> bool:
    if not isinstance(cls, type) or issubclass(cls, torch.nn.Module):
        return False
    is_of_transformers = any(each.__module__.startswith("transformers.") for each in cls.__mro__)
    return is_of_transformers and not hasattr(cls, "_model_mapping")


def _without_weights(cls: Any, store: Store, name: str, options: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory(prefix="tensorcas-") as folder:
        for path in store.files(name):
            file = Path(folder, path)
            is_beside = "/" not in path or path.startswith("additional_chat_templates/")
            if is_beside and not re.fullmatch(_WEIGHT_SUFFIXES, file.suffix):
                file.parent.mkdir(exist_ok=True)
                file.write_bytes(store.read_file(name, path))
        result = cls.from_pretrained(folder, **options)
    for each in result, getattr(result, "tokenizer", None):
        if each is not None and getattr(each, "name_or_path", None) == folder:
            each.name_or_path = _IN_STORE + name
    return result


def _model(
    cls: Any, store: Store, name: str, files: list[str], key: Key | None, options: dict[str, Any]
) -> Any:
    wants_info = options.pop("output_loading_info", False)
    trusts_code = bool(options.pop("trust_remote_code", False))
    is_sharded = any(options.get(option) is not None for option in _SHARDING)
    if _CONFIG not in files and options.get("config") is None:
        raise InvalidArgumentError(
            f"{name!r} has no {_CONFIG}; pass config=, or import the folder of save_pretrained"
        )
    with _state_of(store, name, key, is_sharded) as state:
        with _small_files(store, name, files, trusts_code) as folder:
            config = _config(cls, folder, trusts_code, options)
            cls, config = _model_class(cls, config, folder, trusts_code)
            generation = None
            if _GENERATION in files and options.get("generation_config") is None:
                generation = transformers.GenerationConfig.from_pretrained(folder)
        if _TAKES_SLICES and config.dtype is None:
            dtypes = (each.dtype for each in state.values() if each.dtype.is_floating_point)
            config.dtype = next(dtypes, None)
        model, info = cls.from_pretrained(
            None, config=config, state_dict=state, output_loading_info=True, **options
        )
    # transformers would only warn, and hand out a model of random weights.
    if dict(model.named_parameters()).keys() <= set(info["missing_keys"]):
        raise InvalidArgumentError(
            f"{name!r} has none of the weights of a {type(model).__name__}, and its first key is "
            f"{next(iter(state))!r}; choose the state dict with key=, or use another class"
        )
    model.name_or_path = model.config.name_or_path = _IN_STORE + name
    if generation is not None and model.can_generate():
        model.generation_config = generation
    return (model, info) if wants_info else model


@contextlib.contextmanager
def _small_files(store: Store, name: str, files: list[str], with_code: bool) -> Iterator[str]:
    """transformers reads configs and a model's own code only from a folder."""
    with tempfile.TemporaryDirectory(prefix="tensorcas-") as folder:
        for path in files:
            is_code = with_code and path.endswith(".py") and "/" not in path
            if is_code or path in (_CONFIG, _GENERATION):
                Path(folder, path).write_bytes(store.read_file(name, path))
        yield folder


def _config(cls: Any, folder: str, trusts_code: bool, options: dict[str, Any]) -> Any:
    """Take the options that are the config's, such as `num_labels`, out of `options`."""
    given = options.pop("config", None)
    if isinstance(given, transformers.PretrainedConfig):
        return copy.deepcopy(given)
    models_own = {option: options.pop(option) for option in _CONVERTING if option in options}
    reader = getattr(cls, "config_class", None) or transformers.AutoConfig
    if reader is transformers.AutoConfig:
        options["trust_remote_code"] = trusts_code
    config, unused = reader.from_pretrained(given or folder, return_unused_kwargs=True, **options)
    for option in {*options} - {*unused} | {"trust_remote_code"}:
        options.pop(option, None)
    options.update(models_own)
    return config


def _model_class(cls: Any, config: Any, folder: str, trusts_code: bool) -> tuple[Any, Any]:
    """Choose as an Auto class does, which itself cannot do without a folder of weights."""
    if not hasattr(cls, "_model_mapping"):
        return cls, config
    if trusts_code and (code := getattr(config, "auto_map", {}).get(cls.__name__)):
        return get_class_from_dynamic_module(code, folder), config
    if type(config) not in cls._model_mapping:
        raise InvalidArgumentError(
            f"{cls.__name__} has no model for a {type(config).__name__}; use another class, or "
            "pass trust_remote_code=True if the model has code of its own"
        )
    chosen = _get_model_class(config, cls._model_mapping)
    if chosen.config_class is getattr(config, "sub_configs", {}).get("text_config", ...):
        whole, config = config, config.get_text_config()
        if quantization := getattr(whole, "quantization_config", None):
            config.quantization_config = quantization
    return chosen, config


def _weights_of(store: Store, name: str, pattern: str) -> list[str]:
    """A trainer saves each file of weights as a snapshot of its own, below the checkpoint."""
    members = _core.saved_members(store._core, name) if name in store else {}
    return [member for path, member in members.items() if re.fullmatch(pattern, path)] or [name]


class _Arriving:
    """Stands for a slice of safe_open, whose tensor another thread is reading."""

    def __init__(self, part: TensorSlice, ahead: ReadAhead) -> None:
        self.dtype, self.get_dtype, self.get_shape = part.dtype, part.get_dtype, part.get_shape
        self._part, self._ahead = part, ahead

    def __getitem__(self, index: Any) -> torch.Tensor:
        tensor = self._ahead.take(self._part) if index is ... else None
        return self._part[index] if tensor is None else tensor


def _natural_order(key: str) -> list[str | int]:
    """transformers asks for "h.2" before "h.10"."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", key))]


@contextlib.contextmanager
def _state_of(
    store: Store, name: str, key: Key | None, is_sharded: bool
) -> Iterator[dict[str, Any]]:
    """The tensors are read while transformers builds the model, unless it wants only shards."""
    takes_slices = _TAKES_SLICES and not is_deepspeed_zero3_enabled()
    keys: list[str] = []
    values: list[Any] = []
    with contextlib.ExitStack() as opened:
        for source in _weights_of(
            store, name, r"(pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)"
        ):
            snapshot = opened.enter_context(store.open(source, key=key))
            own = snapshot.keys()
            if not own or any("/" in each for each in own):
                raise InvalidArgumentError(
                    f"{name!r} is not a state dict{f', but has {own[0]!r}' if own else ''}; "
                    "choose the part that is one with key="
                )
            found = snapshot._slices() if takes_slices else snapshot.get_tensors()
            keys += found
            values += found.values()
        state = dict(zip(_core.unwrapped_keys(keys), values, strict=True))
        if takes_slices and not is_sharded:
            ahead = ReadAhead([state[each] for each in sorted(state, key=_natural_order)])
            opened.callback(ahead.close)
            state = {each: _Arriving(part, ahead) for each, part in state.items()}
        yield state


def _with_adapter(
    cls: Any, store: Store, name: str, files: list[str], base: str | None, options: dict[str, Any]
) -> Any:
    import peft

    config = peft.PeftConfig.from_peft_type(**json.loads(store.read_file(name, _ADAPTER)))
    adapter_name = options.pop("adapter_name", "default")
    is_trainable = bool(options.pop("is_trainable", False))
    trusts_code = bool(options.get("trust_remote_code"))
    peft_class = getattr(cls, "_target_peft_class", None)
    base_class = cls._target_class if peft_class else cls
    if base_class is None or (isinstance(cls, type) and issubclass(cls, peft.PeftModel)):
        raise InvalidArgumentError(
            f"{cls.__name__} does not say what the base model is; use a class for its task, such "
            "as AutoPeftModelForCausalLM"
        )
    has_model = any(path.startswith(("model.", "pytorch_model.")) for path in files)
    state = _adapter_state(store, name, files, has_model)

    source = base or (name if has_model else config.base_model_name_or_path)
    if not source:
        raise InvalidArgumentError(f"{name!r} does not name its base model; pass base=")
    if base is not None or source.startswith(_IN_STORE) or source in store:
        source = source if base else source.removeprefix(_IN_STORE)
        result = _model(base_class, store, source, _files_of(store, source), None, options)
    else:
        result = base_class.from_pretrained(source, **options)
    model, *info = result if isinstance(result, tuple) else (result,)

    if peft_class:
        # As PEFT does, for an adapter that was trained with added tokens.
        if "tokenizer_config.json" in files and hasattr(model, "get_input_embeddings"):
            trust = {"trust_remote_code": trusts_code}
            tokens = len(_without_weights(transformers.AutoTokenizer, store, name, trust))
            if tokens > len(model.get_input_embeddings().weight):
                model.resize_token_embeddings(tokens)
        config.inference_mode = not is_trainable
        model = peft_class(model, config, adapter_name)
        peft.set_peft_model_state_dict(model, state, adapter_name)
        model.train(is_trainable)
    else:
        model.load_adapter(
            adapter_name=adapter_name,
            peft_config=config,
            adapter_state_dict=state,
            is_trainable=is_trainable,
        )
    return (model, *info) if info else model


def _adapter_state(
    store: Store, name: str, files: list[str], has_model: bool
) -> dict[str, torch.Tensor]:
    """Beside a whole model, an adapter is only a file of the snapshot."""
    if not has_model:
        source, *_ = _weights_of(store, name, r"adapter_model\.(safetensors|bin)")
        with store.open(source) as snapshot:
            return snapshot.get_tensors()
    if "adapter_model.safetensors" not in files:
        raise InvalidArgumentError(
            f"{name!r} has a model and an {_ADAPTER}, but no adapter_model.safetensors; export it, "
            "and load the folder"
        )
    from safetensors.torch import load

    weights: dict[str, torch.Tensor] = load(store.read_file(name, "adapter_model.safetensors"))
    return weights

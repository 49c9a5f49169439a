"""Modules for comparing load_into with load_state_dict. Each call makes one with other weights."""

import collections

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn.utils import parametrizations, prune


def batch():
    return torch.randn(2, 8, 8, generator=torch.Generator().manual_seed(0))


def layers():
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8))


def tied(model):
    model[2].weight = model[0].weight
    return model


class Gain(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.gain = torch.rand(()).item()

    def forward(self, x):
        return super().forward(x) * self.gain


class TensorExtraState(Gain):
    def get_extra_state(self):
        return torch.tensor(self.gain, dtype=torch.float64)

    def set_extra_state(self, state):
        self.gain = state.item()


class DictExtraState(Gain):
    def get_extra_state(self):
        return {"gain": self.gain}

    def set_extra_state(self, state):
        self.gain = state["gain"]


class OwnStateDict(Gain):
    def state_dict(self):
        return {"inner": super().state_dict(), "gain": self.gain}

    def load_state_dict(self, state):
        self.gain = state["gain"]
        super().load_state_dict(state["inner"])


class InitialisedByFirstBatch(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.ready = False

    def _load_from_state_dict(self, *arguments):
        super()._load_from_state_dict(*arguments)
        self.ready = True

    def forward(self, x):
        if not self.ready:
            self.bias.data.fill_(x.mean())
            self.ready = True
        return super().forward(x)


class Overlapping(nn.Module):
    def __init__(self):
        super().__init__()
        flat = torch.randn(12)
        self.left, self.right = nn.Buffer(flat[:8]), nn.Buffer(flat[4:])

    def forward(self, x):
        return x * self.left + self.right


def hook_that_copies():
    def copy(module, state, prefix, metadata):
        state.update({key: value.clone() for key, value in state.items()})

    model = tied(layers())
    model.register_state_dict_post_hook(copy)
    return model


def hook_that_saves_halves():
    def halve(module, state, prefix, metadata):
        state.update({key: value.half() for key, value in state.items()})

    model = nn.Linear(8, 8)
    model.register_state_dict_post_hook(halve)
    return model


def hook_that_reads_a_sibling():
    model = nn.Sequential(nn.Linear(8, 8), Gain())
    model[1].register_load_state_dict_post_hook(
        lambda module, keys: setattr(module, "gain", model[0].weight.sum().item())
    )
    return model


def patched_instance():
    def load(*arguments):
        nn.Module._load_from_state_dict(model, *arguments)
        model.gain = 2.0

    model = Gain()
    model._load_from_state_dict = load
    return model


def static_int8():
    model = nn.Sequential(quantization.QuantStub(), nn.Conv1d(8, 4, 3), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare(model.eval())
    model(torch.randn(2, 8, 8))
    return quantization.convert(model)


def qat():
    model = nn.Sequential(nn.Linear(8, 8))
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    return quantization.prepare_qat(model)


def torchao_int8():
    ao = pytest.importorskip("torchao.quantization")
    model = layers()
    ao.quantize_(model, ao.Int8WeightOnlyConfig())
    return model


def lora():
    peft = pytest.importorskip("peft")
    return peft.get_peft_model(
        layers(), peft.LoraConfig(target_modules=["0"], init_lora_weights=False)
    )


def pruned():
    return prune.random_unstructured(nn.Linear(8, 8), "weight", 0.5)


ORDINARY = {
    "layers": layers,
    "tied": lambda: tied(layers()),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16),
    "LSTM": lambda: nn.LSTM(8, 4),
    "instance norm": lambda: nn.InstanceNorm1d(8, affine=True),
    "weight norm": lambda: parametrizations.weight_norm(nn.Linear(8, 8)),
    "spectral norm": lambda: parametrizations.spectral_norm(nn.Linear(8, 8)),
    "pruned": pruned,
    "LoRA": lora,
}
"""These load without a second copy."""

SPECIAL = {
    "tensor extra state": TensorExtraState,
    "dict extra state": lambda: nn.Sequential(nn.Linear(8, 8), DictExtraState()),
    "own state_dict": OwnStateDict,
    "own loader": InitialisedByFirstBatch,
    "overlapping": Overlapping,
    "hook that copies": hook_that_copies,
    "hook that saves halves": hook_that_saves_halves,
    "hook that reads a sibling": hook_that_reads_a_sibling,
    "patched instance": patched_instance,
    "checkpoint wrapper": lambda: nn.Sequential(checkpoint_wrapper(layers())),
    "old spectral norm": lambda: nn.utils.spectral_norm(nn.Linear(8, 8)),
    "lazy": lambda: nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d()),
    "static int8": static_int8,
    "dynamic int8": lambda: quantization.quantize_dynamic(layers(), {nn.Linear}),
    "dynamic int8 LSTM": lambda: quantization.quantize_dynamic(nn.Sequential(nn.LSTM(8, 4))),
    "QAT": qat,
    "torchao int8": torchao_int8,
}


def with_scalar():
    model = nn.Linear(8, 8)
    model.scale = nn.Parameter(torch.randn(()))
    return model


def without_last_layer():
    model = nn.Linear(8, 8)
    model.add_module("head", None)
    return model


OTHER_KEYS = {
    "old weight norm": (
        lambda: nn.utils.weight_norm(nn.Linear(8, 8)).state_dict(),
        ORDINARY["weight norm"],
    ),
    "old batch norm": (
        lambda: collections.OrderedDict(
            (key, value) for key, value in layers().state_dict().items() if "batches" not in key
        ),
        layers,
    ),
    "old scalar": (lambda: with_scalar().state_dict() | {"scale": torch.ones(1)}, with_scalar),
    "removed child": (
        lambda: nn.Linear(8, 8).state_dict() | {"head.weight": torch.ones(1)},
        without_last_layer,
    ),
    "untied into tied": (
        lambda: layers().state_dict() | {"0.weight": torch.randn(8, 8).t()},
        ORDINARY["tied"],
    ),
    "apart into overlapping": (
        lambda: {"left": torch.randn(16)[::2], "right": torch.randn(8)},
        Overlapping,
    ),
}
"""Each makes a state dict that PyTorch loads, and a module whose own looks different."""

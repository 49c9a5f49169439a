"""Weights that change as in reinforcement learning: about 1% of them, by one step of bf16."""

import hashlib

import torch

CHUNK = 256 << 10


def new_model(width=512, seed=0):
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(width, width), torch.nn.Linear(width, 3 * width)]
    return torch.nn.Sequential(*layers).bfloat16().requires_grad_(False)


def drift(tensors, step):
    generator = torch.Generator().manual_seed(step)
    for tensor in tensors:
        bits = tensor.view(-1).view(torch.int16)
        chosen = torch.randperm(len(bits), generator=generator)[: len(bits) // 100 + 1]
        bits[chosen] += 2 * torch.randint(2, chosen.shape, generator=generator).short() - 1


def digests(state):
    """These owe nothing to tensorcas."""
    return {
        key: hashlib.sha256(tensor.cpu().contiguous().view(torch.uint8).numpy()).hexdigest()
        for key, tensor in state.items()
    }


class Trainer:
    def __init__(self, store, width=512):
        self.store, self.model, self.step = store, new_model(width), 0
        self.state = self.model.state_dict()
        self.size = sum(each.nbytes for each in self.state.values())

    def save(self, name=None, keys=None):
        """Takes a step, and returns the bytes that saving it stored."""
        self.step += 1
        drift([self.state[key] for key in (self.state if keys is None else keys)], self.step)
        name = name or f"run/{self.step}"
        return self.store.save(name, {"model": self.state}, meta={"step": self.step}).stored_bytes

    def is_in(self, target):
        state = target.state_dict() if isinstance(target, torch.nn.Module) else target
        return digests(state) == digests(self.state)

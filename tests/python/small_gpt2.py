"""The first block of distilgpt2 with its own weights, and a vocabulary that is cut short."""

import copy
import functools

import torch

VOCABULARY = 256


@functools.cache
def _loaded():
    import transformers

    name = "distilbert/distilgpt2"
    weights = transformers.GPT2LMHeadModel.from_pretrained(name).state_dict()
    options = {"n_layer": 1, "vocab_size": VOCABULARY, "n_positions": 32, "use_cache": False}
    with torch.device("meta"):
        model = transformers.GPT2LMHeadModel(
            transformers.GPT2Config.from_pretrained(name, **options)
        )
    cut = {key: weights[key][: len(each)].clone() for key, each in model.state_dict().items()}
    model.load_state_dict(cut, assign=True)
    model.tie_weights()
    return model.train()


def small_gpt2():
    return copy.deepcopy(_loaded())


def tokens(seed):
    return torch.randint(VOCABULARY, (3, 16), generator=torch.Generator().manual_seed(seed))


def flip_a_bit(tensor):
    """The lowest of one element."""
    tensor.detach().view(-1).view(torch.int32)[5] ^= 1


class Centre(torch.nn.Module):
    """Wraps a module, and subtracts a number that it sums on so many threads."""

    def __init__(self, inner, threads, in_backward=False):
        super().__init__()
        self.inner, self.threads, self.in_backward = inner, threads, in_backward

    def centred(self, x):
        waves = [(x.detach() * (100 + k)).sin() for k in range(8)]  # One sum may agree by chance.
        before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        totals = torch.stack([each.sum() for each in waves])
        torch.set_num_threads(before)
        return x - (totals * 1000).sin().mean() / 100  # Rounding must not hide a last bit.

    def forward(self, x):
        if not self.in_backward:
            return self.centred(self.inner(x))
        y = self.inner(x)
        y.register_hook(self.centred)
        return y

"""GPT-2. As a script: runs it with a ReLU that Inductor miscompiles, for PyTorch's minifier."""

from typing import Any

import torch
import transformers

MODEL = "openai-community/gpt2"
SMALL_MODEL = "distilbert/distilgpt2"
BUG = {"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"}


def gpt2(name: str = MODEL) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)


def tokens() -> torch.Tensor:
    text = "The loss was fine for forty thousand steps, and then it was not a number. " * 2
    return torch.tensor([transformers.AutoTokenizer.from_pretrained(MODEL)(text).input_ids[:32]])


def with_a_relu() -> Any:
    model = gpt2().transformer.requires_grad_(False)
    model.h[7].mlp.act = torch.nn.ReLU()
    return model


if __name__ == "__main__":
    import tensorcas

    tensorcas.content_store.install()
    with torch._inductor.config.patch(BUG):
        torch.compile(with_a_relu())(tokens())

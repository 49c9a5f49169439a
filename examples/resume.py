"""A plain training loop that can be killed at any moment and run again.

It ends with the same weights, bit for bit, as a run that was never interrupted.
"""

import argparse
import random

import numpy as np
import tensorcas
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="for the store")
parser.add_argument("--steps", type=int, default=200)
arguments = parser.parse_args()

random.seed(0)
np.random.seed(0)
torch.manual_seed(0)
torch.set_num_threads(1)  # The model is tiny.
model = torch.nn.Sequential(
    torch.nn.Linear(64, 512), torch.nn.Dropout(0.1), torch.nn.GELU(), torch.nn.Linear(512, 1)
)
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.steps)
parts = {"model": model, "optimizer": optimizer, "schedule": schedule}

store = tensorcas.Store(arguments.folder)
start = 0
if name := store.latest("run/"):
    state = store.load(name)  # Was torch.load(path).
    for key, part in parts.items():
        part.load_state_dict(state[key])
    random.setstate(state["rng"][0])
    np.random.set_state(state["rng"][1])
    torch.set_rng_state(state["rng"][2])  # On a GPU, add torch.cuda.get_rng_state_all().
    start = state["step"]
    print(f"resuming after step {start}")

for step in range(start + 1, arguments.steps + 1):
    inputs = torch.randn(random.randint(16, 32), 64) * np.random.uniform(0.5, 2)
    loss = (model(inputs) - inputs.sin().sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()

    if step % 50 == 0:
        store.prune("run/", keep_last=2, keep_best="loss")
        store.gc()
    if step % 10 == 0:
        state = {key: part.state_dict() for key, part in parts.items()}
        rng = random.getstate(), np.random.get_state(), torch.get_rng_state()
        state |= {"rng": rng, "step": step}
        store.save_async(f"run/{step}", state, meta={"loss": loss})  # Was torch.save(state, path).
        print(f"step {step}: loss {loss.item():.3f}", flush=True)

print("weights", tensorcas.digest(torch.nn.utils.parameters_to_vector(model.parameters())))

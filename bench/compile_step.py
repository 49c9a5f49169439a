"""Usage: compile_step.py WIDTH [save BLOB | load BLOB]

A small transformer's first compiled step. Prints its time, compiler runs and gradients as JSON.
"""

import hashlib
import json
import sys
import time
from pathlib import Path

import torch

width, *bundle = sys.argv[1:]
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(64, 4, int(width), dropout=0.0, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 2)
x = torch.randn(4, 16, 64)
programs = []
sys.addaudithook(lambda event, args: event == "subprocess.Popen" and programs.append(str(args[1])))
compiled = torch.compile(model)

start = time.perf_counter()
if bundle[:1] == ["load"]:
    torch.compiler.load_cache_artifacts(Path(bundle[1]).read_bytes())
compiled(x).square().mean().backward()
seconds = time.perf_counter() - start

if bundle[:1] == ["save"]:
    Path(bundle[1]).write_bytes(torch.compiler.save_cache_artifacts()[0])
gradients = b"".join(each.grad.numpy().tobytes() for each in model.parameters())
runs = sum("g++" in program for program in programs)
print(
    json.dumps(
        {"seconds": seconds, "runs": runs, "gradients": hashlib.sha256(gradients).hexdigest()}
    )
)

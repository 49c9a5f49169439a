"""Uses a GPU that tensorcas has no kernels for, and prints what that took as JSON."""

import json
import re
import sys
import warnings
from pathlib import Path

import stand_in
import tensorcas
import torch
import torch.distributed.checkpoint as dcp
from tensorcas.dcp import Reader, Writer

folder, cause = sys.argv[1:]
if cause in stand_in.Card.__members__:
    stand_in.set_card(0, stand_in.Card[cause])
elif cause == "ROCM":
    torch.version.cuda = None


def host_memory_for(work):
    def mebibytes(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10

    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = mebibytes("VmRSS")
    work()
    return mebibytes("VmHWM") - before


store = tensorcas.Store(folder, host_budget=8 << 20, threads=1, compression="none")
values = torch.arange(12 << 20)  # 96 MiB.
state = {"x": values.cuda()}
state["view"] = state["x"][5:100:3]
torch.cuda.synchronize()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    store.save("warm", state["view"].clone())
    dcp.save({"x": torch.ones(1)}, storage_writer=Writer(store, "warm"))
    peaks = [
        host_memory_for(lambda: store.save("a", state)),
        host_memory_for(lambda: store.save_async("b", state).result()),
        host_memory_for(lambda: dcp.save(state, storage_writer=Writer(store, "c"))),
        host_memory_for(lambda: tensorcas.digest(state["x"])),
    ]
    assert tensorcas.digest(state["x"]) == tensorcas.digest(values)
    for load in (
        lambda: store.load_into("a", state),
        lambda: store.load_into("b", state),
        lambda: dcp.load(state, storage_reader=Reader(store, "c")),
    ):
        state["x"].zero_()
        torch.cuda.synchronize()
        peaks.append(host_memory_for(load))
        assert torch.equal(state["x"].cpu(), values)
    loaded = store.load("a")
assert loaded["view"].is_cuda and loaded["view"].tolist() == list(range(5, 100, 3))
assert loaded["view"].untyped_storage().data_ptr() == loaded["x"].data_ptr()
ours = [str(each.message) for each in caught if each.category is RuntimeWarning]
print(json.dumps({"peaks": peaks, "warnings": ours}))

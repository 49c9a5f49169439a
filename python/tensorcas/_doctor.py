"""`tensorcas doctor`: what is installed, which way each device takes, and whether it works.

The program hands over to this, because the round trip has to go through PyTorch.
"""

import dataclasses
import json
import platform
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import TypeVar

import torch

from . import __version__, _core, _gpus
from ._digest import digest
from ._store import Store

Result = TypeVar("Result")


@dataclasses.dataclass
class Finding:
    device: str
    name: str = ""
    path: str = "host"
    """Where its tensors are hashed: by the "kernels", or on the "host"."""
    reason: str = ""
    """Why a GPU does not use the kernels."""
    encodes: bool = False
    """Whether a GPU compresses chunks before they cross the bus."""
    error: str | None = None
    """Why the round trip failed."""
    bytes_per_second: dict[str, float] = dataclasses.field(default_factory=dict)


def versions() -> dict[str, str]:
    def dotted(version: int) -> str:
        return f"{version // 1000}.{version % 1000 // 10}"

    build = _core.cuda_build()
    runtime, driver = build.runtime_version, build.driver_version
    found = {
        "tensorcas": __version__,
        "Python": platform.python_version(),
        "PyTorch": torch.__version__,
        "built with CUDA": f"{dotted(runtime)}, for {build.architectures}" if runtime else "no",
    }
    if runtime:
        found["NVIDIA driver"] = f"for CUDA {dotted(driver)}" if driver else "none"
    return found


def examine(device: torch.device, folder: str, nbytes: int) -> Finding:
    finding = Finding(str(device))
    try:
        if device.type == "cpu":
            finding.name = f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"
        else:
            finding.name = torch.get_device_module(device).get_device_name(device)
            finding.reason = _gpus.why_no_kernels(device)
            finding.path = "host" if finding.reason else "kernels"
        with tempfile.TemporaryDirectory(prefix="tensorcas-doctor-", dir=folder) as scratch:
            _round_trip(Store(scratch), device, nbytes, finding)
    except Exception as error:  # The other devices may still be fine.
        finding.error = str(error).strip() or type(error).__name__
    return finding


def _round_trip(store: Store, device: torch.device, nbytes: int, finding: Finding) -> None:
    def measure(label: str, work: Callable[[], Result]) -> Result:
        start = time.perf_counter()
        result = work()
        finding.bytes_per_second[label] = nbytes / (time.perf_counter() - start)
        return result

    expected = torch.empty(nbytes // 2, dtype=torch.bfloat16).normal_(0, 0.02)
    weights = expected.to(device, copy=True)
    if digest(weights) != digest(expected):
        raise RuntimeError("the device's hash is not the host's")
    measure("hash", lambda: digest(weights))
    saved = measure("first save", lambda: store.save_async("a", weights).result())
    finding.encodes = 0 < saved.downloaded_bytes < nbytes
    measure("unchanged save", lambda: store.save("b", weights))
    weights.zero_()
    measure("load", lambda: store.load_into("a", weights))
    if not torch.equal(weights.cpu(), expected):
        raise RuntimeError("the tensor did not come back as it was saved")


def _print_finding(finding: Finding) -> None:
    print(f"\n{finding.device}: {finding.name}")
    if finding.encodes:
        print("  Its kernels passed their self-test, so only new chunks leave the GPU, compressed.")
    elif finding.path == "kernels" and not finding.error:
        print(
            "  It hashes correctly, so only new chunks leave the GPU. But it did not compress them:"
            "\n  either it is out of memory, or it failed that self-test. Check the GPU for faults."
        )
    elif finding.reason:
        print(f"  Every save copies all of its tensors to the host, because {finding.reason}.")
    print(
        f"  The round trip failed: {finding.error}" if finding.error else "  The round trip works."
    )
    for label, rate in finding.bytes_per_second.items():
        print(f"  {label:<16}{rate / 1e9:8.2f} GB/s", flush=True)


def main(folder: str, mebibytes: str, style: str) -> int:
    warnings.filterwarnings("ignore", "tensorcas hashes the tensors of")  # The report says so.
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    kind, count = (accelerator.type, torch.accelerator.device_count()) if accelerator else ("", 0)
    devices = [torch.device("cpu"), *(torch.device(kind, index) for index in range(count))]
    nbytes = int(mebibytes) << 20
    if style == "json":
        findings = [examine(device, folder, nbytes) for device in devices]
        report = {"versions": versions(), "devices": list(map(dataclasses.asdict, findings))}
        print(json.dumps(report))
    else:
        for label, version in versions().items():
            print(f"{label:<18}{version}")
        print(f"\nEach device saves and loads {mebibytes} MiB, in {folder}.")
        if not count:
            print("PyTorch finds no GPU.")
        findings = []
        for device in devices:
            findings.append(examine(device, folder, nbytes))
            _print_finding(findings[-1])
    return int(any(finding.error for finding in findings))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

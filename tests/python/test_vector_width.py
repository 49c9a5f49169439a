"""A graph from stock PyTorch is used only at the vector width that it was written for."""

import pytest
import torch
from tensorcas.compile_cache import Bundle, _context, _graphs
from torch._inductor import config, cpu_vec_isa
from torch._inductor.utils import get_code


@pytest.mark.parametrize(
    "dtypes", [(torch.float32,) * 2, (torch.bfloat16,) * 2, (torch.float16, torch.float32)], ids=str
)
def test_the_width_is_read_from_what_inductor_writes(dtypes, monkeypatch, tmp_path):
    kinds = {256: cpu_vec_isa.VecAVX2(), 512: cpu_vec_isa.VecAVX512()}
    monkeypatch.setattr(cpu_vec_isa, "valid_vec_isa_list", lambda: list(kinds.values()))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    inputs = [torch.ones(100, dtype=dtype) for dtype in dtypes]
    for written_for, other in (256, 512), (512, 256):
        with config.patch({"cpp.simdlen": written_for}):
            source = get_code(torch.compile(lambda x, y: x * y + 1), *inputs)[0].encode()
            assert not _context.is_for_other_vectors(source)
        with config.patch({"cpp.simdlen": other}):
            assert not _graphs._fits(source, "#stock", bool)
            bundle = Bundle()
            bundle.add("inductor", "fkey", source)
            assert bundle.load().skipped == {"inductor": ["fkey"]}

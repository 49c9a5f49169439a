import json

import pytest
import torch
from tensorcas import _doctor
from test_cli import run


def test_it_reports_versions_and_a_round_trip_and_leaves_nothing(tmp_path):
    printed = run("doctor", tmp_path, "--size", "2")
    assert f"PyTorch           {torch.__version__}" in printed
    assert "The round trip works." in printed and "GB/s" in printed
    assert list(tmp_path.iterdir()) == []
    assert "does not exist" in run("doctor", tmp_path / "absent", status=2)


def test_given_a_store_it_works_beside_it(store, tmp_path):
    assert f"in {tmp_path}.\n" in run("doctor", store.path, "--size", "1")


def test_a_failure_is_named_and_sets_the_status(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(_doctor.Store, "load_into", lambda *arguments: None)
    assert _doctor.main(str(tmp_path), "1", "text") == 1
    assert "failed: the tensor did not come back" in capsys.readouterr().out


@pytest.mark.gpu
def test_every_gpu_takes_the_kernels(tmp_path):
    host, *gpus = json.loads(run("doctor", tmp_path, "--size", "2", "--json"))["devices"]
    assert (host["device"], host["path"]) == ("cpu", "host")
    assert [each["device"] for each in gpus] == [f"cuda:{i}" for i in range(len(gpus))]
    assert len(gpus) == torch.cuda.device_count()
    for each in gpus:
        assert (each["path"], each["encodes"], each["error"]) == ("kernels", True, None)
        assert each["bytes_per_second"]["hash"] > 0


@pytest.mark.gpu
@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("card", "finding"),
    [("WITHOUT_CODE", "because this build has no code for it"), ("LYING", "did not compress")],
)
def test_it_says_what_one_gpu_leaves_to_the_host(in_new_process, tmp_path, card, finding):
    printed = in_new_process(f"""
        import stand_in
        from tensorcas import _doctor

        stand_in.set_card(0, stand_in.Card.{card})
        assert _doctor.main({str(tmp_path)!r}, "1", "text") == 0
    """)
    first, second = printed.split("cuda:")[1:]
    assert finding in first and "round trip works" in first
    assert "passed their self-test" in second

"""A run that is killed and resumed ends with the weights of one that was not."""

import os
from pathlib import Path

import fork_server
import pytest
import tensorcas
import torch

lightning = pytest.importorskip("lightning", reason="Lightning is not installed")
from lightning.pytorch.callbacks import ModelCheckpoint  # noqa: E402
from tensorcas.lightning import CheckpointIO  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")
LOOP = Path(__file__).parents[2] / "examples/resume.py"


def test_a_plain_loop_survives_kill_9(tmp_path):
    def start(name, **options):
        return fork_server.Process(LOOP, tmp_path / name, preload=fork_server.COMPILER, **options)

    unbroken = start("a").wait().stdout.splitlines()
    reading, writing = os.pipe()
    victim = start("b", stdout=writing)
    os.close(writing)
    with os.fdopen(reading) as lines:
        next(line for line in lines if line.startswith("step 70"))
        victim.kill()
    victim.wait()
    resumed = start("b").wait().stdout.splitlines()
    assert resumed[0].startswith("resuming after step")
    assert resumed[-1].startswith("weights")
    assert resumed[-1] == unbroken[-1]
    # The last prune keeps three, and misses up to five saves that have not committed by then.
    assert len(tensorcas.Store(tmp_path / "b").names()) <= 8


class Model(lightning.LightningModule):
    def __init__(self, width=256, fail_at=None):
        super().__init__()
        self.save_hyperparameters("width")
        self.fail_at = fail_at
        self.net = torch.nn.Sequential(
            torch.nn.Linear(8, width), torch.nn.Tanh(), torch.nn.Linear(width, 1)
        )

    def training_step(self, batch):
        if self.global_step == self.fail_at:
            raise InterruptedError
        return (self.net(batch) - batch.sum(1, keepdim=True)).square().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


def fit(root, plugin, fail_at=None, ckpt_path=None, epochs=6, accelerator="cpu", **options):
    torch.manual_seed(0)
    batches = torch.utils.data.DataLoader(torch.randn(32, 8), 8)
    model = Model(fail_at=fail_at)
    lightning.Trainer(
        plugins=[plugin] if plugin else None,
        callbacks=[ModelCheckpoint(root / "files", **options)],
        max_epochs=epochs,
        accelerator=accelerator,
        devices=1,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(model, batches, ckpt_path=ckpt_path)
    return tensorcas.digest(torch.nn.utils.parameters_to_vector(model.parameters()))


@pytest.mark.parametrize("save_last", [True, "link"])
def test_lightning_resumes(tmp_path, store, save_last, device):
    options = {"save_last": save_last, "accelerator": device.type}
    with pytest.raises(InterruptedError):
        fit(tmp_path, CheckpointIO(store), fail_at=14, **options)
    assert store.info(store.latest()).tensors[0].device == str(device)
    # It would fail at its first step if it began again.
    resumed = fit(tmp_path, CheckpointIO(store), 0, "last", **options)
    assert resumed == fit(tmp_path / "unbroken", None, accelerator=device.type)


def test_lightning_removes_and_frees_old_checkpoints(tmp_path, store):
    fit(tmp_path, CheckpointIO(store.path, gc_every=2))
    (stub,) = (tmp_path / "files").iterdir()
    assert store.names() == [str(stub)]
    assert store.info(str(stub)).meta == {"step": 24, "epoch": 5}
    assert store.gc(dry_run=True).freed_bytes < store.stats().stored_bytes / 10


def test_lightning_resumes_from_an_ordinary_checkpoint(tmp_path, store):
    fit(tmp_path, None, epochs=3, save_last=True)
    resumed = fit(tmp_path, CheckpointIO(store), 0, "last", save_last=True)
    assert resumed == fit(tmp_path / "unbroken", None)


def test_a_link_to_a_save_that_never_committed_gives_the_one_before(tmp_path, store):
    plugin = CheckpointIO(store, asynchronous=False)
    for step in (1, 2):
        plugin.save_checkpoint({"global_step": step}, tmp_path / f"{step}.ckpt")
    (tmp_path / "last.ckpt").symlink_to("2.ckpt")
    store.remove(str(tmp_path / "2.ckpt"))
    assert plugin.load_checkpoint(tmp_path / "last.ckpt") == {"global_step": 1}
    with pytest.raises(tensorcas.NotFoundError):
        plugin.load_checkpoint(tmp_path / "2.ckpt")


@pytest.mark.parametrize("name", ["last.ckpt", "hpc_ckpt_1.ckpt"])
def test_what_lightning_resumes_from_appears_only_once_it_is_whole(tmp_path, store, name):
    plugin = CheckpointIO(store)
    plugin.save_checkpoint({}, tmp_path / "1.ckpt")
    plugin.save_checkpoint({"w": torch.randn(5_000_000)}, tmp_path / name)
    assert str(tmp_path / name) in store


def test_a_checkpoint_outlives_a_successor_that_failed(tmp_path, store, folder):
    plugin = CheckpointIO(store)
    plugin.save_checkpoint({"global_step": 1}, tmp_path / "1.ckpt")
    (folder / "packs").rename(folder / "aside")
    (folder / "packs").touch()
    plugin.save_checkpoint({"w": torch.randn(1_000_000)}, tmp_path / "2.ckpt")
    plugin.remove_checkpoint(tmp_path / "1.ckpt")
    with pytest.raises(tensorcas.IoError, match=r"2\.ckpt"):
        plugin.teardown()
    (folder / "packs").unlink()
    (folder / "aside").rename(folder / "packs")
    assert plugin.load_checkpoint(tmp_path / "1.ckpt") == {"global_step": 1}

"""A small Lightning run, for tests that are in this process, are killed, or have two ranks."""

import sys
from pathlib import Path

import kills
import lightning
import tensorcas
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from tensorcas.lightning import CheckpointIO

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Model(lightning.LightningModule):
    def __init__(self, width=64, fail_at=None):
        super().__init__()
        self.save_hyperparameters("width")
        self.fail_at = fail_at
        self.steps = 0
        self.net = torch.nn.Sequential(
            torch.nn.Linear(8, width), torch.nn.Tanh(), torch.nn.Linear(width, 2)
        )

    def training_step(self, batch):
        if self.global_step == self.fail_at:
            raise InterruptedError
        self.steps += 1
        return (self.net(batch) - batch.sum(1, keepdim=True)).square().mean()

    def test_step(self, batch):
        self.log("sum", self.net(batch).sum())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


class Sharded(Model):
    def configure_model(self):
        torch.distributed.fsdp.fully_shard(self.net, mesh=self.device_mesh["data_parallel"])


def digest(model):
    whole = [getattr(each, "full_tensor", each.detach)() for each in model.parameters()]
    return tensorcas.digest(torch.nn.utils.parameters_to_vector(whole))


def batches():
    return torch.utils.data.DataLoader(torch.arange(128.0).reshape(16, 8).sin(), 8)


def fit(folder, plugin, ckpt_path=None, *, seed=0, fail_at=None, cls=Model, saver=(), **options):
    """Return the trainer. An epoch has two steps."""
    torch.manual_seed(seed)
    callbacks = [*options.pop("callbacks", ()), ModelCheckpoint(folder, **dict(saver))]
    options = {"max_epochs": 4, "accelerator": "cpu", "devices": 1, **QUIET, **options}
    trainer = lightning.Trainer(plugins=plugin and [plugin], callbacks=callbacks, **options)
    trainer.fit(cls(fail_at=fail_at), batches(), ckpt_path=ckpt_path)
    return trainer


def killed(root):
    kills.arm(root / "files")
    plugin = CheckpointIO(root / "store", gc_every=4)
    model = fit(root / "files", plugin, "last", max_epochs=12, saver={"save_last": True}).model
    print(model.steps, digest(model))


def two_ranks(root):
    def run(name, *arguments, **options):
        plugin = CheckpointIO(root / "store")
        return fit(root / name, plugin, *arguments, devices=2, **options)

    def load_last(trainer, module):
        if trainer.current_epoch > 0:
            assert digest(Model.load_from_checkpoint(root / "ddp/last.ckpt")) == digest(module)

    checks = [LambdaCallback(on_train_epoch_start=load_last)]
    run("ddp", strategy="ddp", callbacks=checks, saver={"save_last": True})
    trainer = run("late", strategy="ddp", saver={"every_n_epochs": 3})
    Model.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)

    for as_shards in (False, True):

        def sharded(name, *arguments, as_shards=as_shards, **options):
            strategy = ModelParallelStrategy(2, 1, save_distributed_checkpoint=as_shards)
            options |= {"strategy": strategy, "cls": Sharded, "saver": {"save_last": True}}
            return run(f"{name}-{as_shards}", *arguments, **options).model

        sharded("resumed", max_epochs=2)
        resumed = sharded("resumed", "last")
        assert resumed.steps == 2
        assert digest(resumed) == digest(sharded("unbroken"))


def spawned(root):
    plugin = CheckpointIO(root / "store")
    trainer = fit(root / "files", plugin, strategy="ddp_spawn", devices=2)
    best = Model.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert digest(best) == digest(trainer.lightning_module)
    assert trainer.test(dataloaders=batches(), ckpt_path="best", verbose=False)


if __name__ == "__main__":
    sys.modules.update(adlfs=None, gcsfs=None, s3fs=None)  # Lightning would take a second on them.
    globals()[sys.argv[1]](Path(sys.argv[2]))

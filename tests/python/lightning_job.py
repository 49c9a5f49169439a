"""A small Lightning run, for tests that are in this process, are killed, or have two ranks."""

import os
import sys
from pathlib import Path
from unittest import mock

import kills
import lightning
import tensorcas
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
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

    def on_fit_end(self):
        """Unlike on_train_end, it is called also if a resumed run has no step left."""
        shares = (getattr(each, "ds_tensor", each) for each in self.trainer.model.parameters())
        local = [getattr(each, "to_local", each.detach)().flatten() for each in shares]
        self.final = tensorcas.digest(torch.cat(local))

    def test_step(self, batch):
        self.log("sum", self.net(batch).sum())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.8)]


class Sharded(Model):
    def configure_model(self):
        torch.distributed.fsdp.fully_shard(self.net, mesh=self.device_mesh["data_parallel"])


class FSDPOnCpu(FSDPStrategy):
    """Lightning refuses its own class without a GPU, and does not tell FSDP of the CPU."""

    def _setup_model(self, model):
        return torch.distributed.fsdp.FullyShardedDataParallel(
            model, device_id=self.root_device, **self.kwargs
        )

    def optimizer_state(self, optimizer):
        """FSDP gathers both of Adam's moments in one buffer, and counts on .cpu() to copy them."""
        with mock.patch.object(torch.Tensor, "cpu", torch.Tensor.clone):
            return super().optimizer_state(optimizer)


class DeepSpeedOnCpu(DeepSpeedStrategy):
    """Without Lightning's checks for GPUs. DeepSpeed has an accelerator for the CPU."""

    def setup_environment(self):
        self.accelerator.setup_device(self.root_device)
        self.set_world_ranks()
        with mock.patch("deepspeed.comm.torch.build_shm_op", lambda: None):  # It would compile.
            self._init_deepspeed_distributed()

    def _setup_model_and_optimizer(self, *arguments):
        with mock.patch.object(type(self), "root_device", torch.device("cpu", 0)):
            return super()._setup_model_and_optimizer(*arguments)


SHARDING = {
    "parallel-shards": lambda: ModelParallelStrategy(2, 1),
    "parallel-file": lambda: ModelParallelStrategy(2, 1, save_distributed_checkpoint=False),
    "fsdp-shards": lambda: FSDPOnCpu(state_dict_type="sharded"),
    "fsdp-file": FSDPOnCpu,
    "zero2-shards": lambda: DeepSpeedOnCpu(stage=2, reduce_bucket_size=1000),
    "zero3-shards": lambda: DeepSpeedOnCpu(stage=3, reduce_bucket_size=1000),
}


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


def sharded(root, kind, name, *arguments, with_plugin=True, **options):
    """Return the steps that it took, and the digest of this rank's share of the weights."""
    options |= {"strategy": SHARDING[kind](), "devices": 2, "saver": {"save_last": True}}
    cls = Sharded if kind.startswith("parallel") else Model
    plugin = CheckpointIO(root / f"{kind}-store") if with_plugin else None
    trainer = fit(root / f"{kind}-{name}", plugin, *arguments, cls=cls, **options)
    return trainer.lightning_module.steps, trainer.lightning_module.final


def resumed_with_shards(root, *kinds):
    for kind in kinds:
        sharded(root, kind, "resumed", max_epochs=2)
        _, unbroken = sharded(root, kind, "unbroken", with_plugin=False)
        assert sharded(root, kind, "resumed", "last") == (2, unbroken), kind


def killed_with_shards(root, kind, name):
    if os.environ["RANK"] == "0":
        kills.arm(root / f"{kind}-{name}")
    print("took {} to {}".format(*sharded(root, kind, name, "last", max_epochs=12)))


def spawned(root):
    plugin = CheckpointIO(root / "store")
    trainer = fit(root / "files", plugin, strategy="ddp_spawn", devices=2)
    best = Model.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)
    assert digest(best) == digest(trainer.lightning_module)
    assert trainer.test(dataloaders=batches(), ckpt_path="best", verbose=False)


if __name__ == "__main__":
    sys.modules.update(adlfs=None, gcsfs=None, s3fs=None)  # Lightning would take a second on them.
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])

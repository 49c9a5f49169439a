"""A real S3 server on the loopback interface: SeaweedFS, or moto where that is not installed."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from redis_server import free_port

WEED = Path(sys.prefix, "seaweedfs/bin/weed")
BUCKET = "bucket"


class S3Server:
    def __init__(self, folder):
        self.folder = folder
        self.ports = {name: free_port() for name in ("s3", "master", "volume", "filer")}
        self.grpc_ports = {name: free_port() for name in self.ports}
        self.endpoint = f"http://127.0.0.1:{self.ports['s3']}"
        self.options = {
            "endpoint_url": self.endpoint,
            "key": "dummy",
            "secret": "dummy",
            "config_kwargs": {"retries": {"total_max_attempts": 1}},
        }
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "FSSPEC_S3_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
        }
        self.start()

    def command(self):
        if not WEED.exists():
            return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", self.ports["s3"]]
        credentials = [{"accessKey": "dummy", "secretKey": "dummy"}]
        user = {"name": "dummy", "credentials": credentials, "actions": ["Admin"]}
        (self.folder / "users.json").write_text(json.dumps({"identities": [user]}))
        flags = {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3": "true",
            "s3.config": self.folder / "users.json",
            "s3.ip.bind": "127.0.0.1",
            "s3.port.iceberg": 0,
            "s3.localSocket": self.folder / "s3",
            "filer.localSocket": self.folder / "filer",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 100,
            "volume.minFreeSpace": "0",
            **{f"{name}.port": port for name, port in self.ports.items()},
            **{f"{name}.port.grpc": port for name, port in self.grpc_ports.items()},
        }
        return [WEED, "server", *(f"-{name}={value}" for name, value in flags.items())]

    def start(self):
        import s3fs

        with (self.folder / "log").open("a") as log:
            words = list(map(str, self.command()))
            clean = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
            self.process = subprocess.Popen(
                words, cwd=self.folder, env=clean, stdout=log, stderr=log
            )
        self.files = s3fs.S3FileSystem(**self.options, use_listings_cache=False)
        deadline = time.monotonic() + 90
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if not self.files.exists(BUCKET):
                    self.files.call_s3("create_bucket", Bucket=BUCKET)
                self.files.pipe_file(f"{BUCKET}/ready", os.urandom(100_000))
                self.files.cat_file(f"{BUCKET}/ready")
                return
            except Exception:
                time.sleep(0.1)
        self.kill()
        raise RuntimeError(
            f"the S3 server did not start:\n{(self.folder / 'log').read_text()[-2000:]}"
        )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

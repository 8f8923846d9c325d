"""`berth run` of an image by its name: the first beside Docker's pull and run, and later ones beside `base`."""

import json
import os
import subprocess
from pathlib import Path

from docker import Engine, engine_beside
from harness import BERTH, BUILD, background, running
from results import Sample, report, report_hits, report_latency, timed

REGISTRY = "127.0.0.1:5000"
PULLS, RUNS = 5, 40


def _push(engine: Engine, name: str) -> None:
    """Each image has a layer of its own, so that no sample finds it unpacked."""
    layer = engine.folder / "layer.tar"
    layer.write_bytes((BUILD / "images/python.tar").read_bytes())
    (engine.folder / "mark").write_text(name)
    subprocess.run(["tar", "-rf", layer, "-C", engine.folder, "mark"], check=True)
    engine.run("docker", "import", str(layer), name)
    engine.run("docker", "push", name)
    engine.run("docker", "rmi", name)


def _registry_command(folder: Path) -> list[str | Path]:
    storage = {"filesystem": {"rootdirectory": str(folder / "registry")}}
    quiet = {"level": "error", "accesslog": {"disabled": True}}
    config = {"version": "0.1", "storage": storage, "http": {"addr": REGISTRY}, "log": quiet}
    (folder / "registry.yml").write_text(json.dumps(config))
    return [BUILD / "registry/usr/bin/docker-registry", "serve", folder / "registry.yml"]


def pulls() -> None:
    with (
        running("gateway.allow_private=127.0.0.1/32", "node.pool_size=0") as (stack, _),
        engine_beside(stack) as engine,
        background(*_registry_command(engine.folder)),
        # The engine has a network of its own, and so a second server of the same files.
        background("nsenter", f"--net=/proc/{engine.pid}/ns/net", *_registry_command(engine.folder)),
    ):
        ours, theirs = [], []
        for sample in range(PULLS):
            image = f"{REGISTRY}/python:{sample}"
            _push(engine, image)
            stack.wait_until_quiet()
            theirs.append(timed(engine.run, "docker", "run", "--rm", image, "python3", "-V")[0])
            stack.wait_until_quiet()
            ours.append(timed(engine.run, BERTH, "run", "-t", image, "--", "python3", "-V")[0])
        layer = max(os.path.getsize(path) for path in engine.folder.glob("registry/**/data"))
        report("The image's layer, compressed", f"{layer >> 20} MiB")
        report_latency("Pull and first run, against Docker's", ours, theirs, {50: 1.5})

        samples: dict[str, list[Sample]] = {image: [], "base": []}
        for name in [*samples] * RUNS:
            stack.wait_until_quiet()
            samples[name].append(stack.timed_from_pool(engine.run, BERTH, "run", "-t", name, "--", "true")[0])
        report_latency("A later run of the image, against `base`, no pool", samples[image], samples["base"], {50: 1.2})
        report_hits("Those runs", samples[image] + samples["base"], "none")

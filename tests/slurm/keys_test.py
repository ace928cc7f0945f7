"""A TCP client's job on the cluster."""

import json
import shutil
import socket
from pathlib import Path

from on_slurm import Site, endless_job
from served import PATIENCE, eventually
from team import make_keys_and_pool
from troupe_client import Client


def test_a_keys_job_is_confined_on_the_cluster(site: Site) -> None:
    folder = site.place.folder
    pool = make_keys_and_pool(site.place)
    # The model has a name on the hub, and is in alice's cache.
    cached = pool / "troupe-clients/alice/.hub/models--made-up--tiny"
    shutil.copytree(pool / "model", cached / "snapshots" / ("0" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    site.place.environment |= {"HF_HUB_OFFLINE": "1", "HF_TOKEN": "hf_made_up"}
    keys = [f"--server_key={folder}/server.key_secret", f"--client_keys={folder}/admitted"]
    site.serve("--listen=tcp://127.0.0.1:0", *keys, f"--allow_dir={pool}", "--allow_hub")
    assert site.service is not None
    with (
        Client(
            endpoint=site.service.addresses["tcp_endpoint"],
            server_key="server.key",
            client_key="admitted/alice.key_secret",
            timeout=PATIENCE,
        ) as alice,
        socket.create_server(("127.0.0.1", 0)) as taken,
    ):
        alice.upload("many.jsonl")
        settings = endless_job(model_name_or_path="made-up/tiny", num_processes=2, min_processes=1)
        job = alice.submit(settings | {"main_process_port": taken.getsockname()[1]})
        status = site.until_training(job, ranks=2)
        assert site.cluster.show(status["slurm_job_id"], "NumNodes") == "2"
        assert "hf_made_up" not in Path(f"/proc/{status['ranks'][0]['pid']}/environ").read_text()
        assert "token" not in json.loads((pool / "troupe-clients/alice/out/.rendezvous").read_text())
        site.finish(job, "pool/troupe-clients/alice/out")
        assert (alice.download(job, "hers") / "model.safetensors").is_file()

        # A link that appears while a job is pending is found on its node.
        other = site.occupy()
        later = alice.submit(settings | {"output_dir": "later"})
        eventually(lambda: site.slurm_jobs("pending"))
        (folder / "many.jsonl").rename(pool / "troupe-clients/bob/many.jsonl")
        (pool / "troupe-clients/alice/many.jsonl").unlink()
        (pool / "troupe-clients/alice/many.jsonl").symlink_to("../bob/many.jsonl")
        site.cluster.run("scancel", str(other))
        assert "outside the folders" in site.until(later, "failed").error

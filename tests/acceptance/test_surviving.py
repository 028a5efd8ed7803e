"""Hundreds of kills, and a job array under a single-node Slurm that the test starts for itself."""

import filecmp
import getpass
import os
import shutil
import socket
import subprocess
import time

import pytest
from conftest import THREADS
from harness import BUILD, ROOT, SAMPLE, TINY, ingot, run, tool

SLURM_CONF = """
ClusterName=ingot
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def test_over_200_kills():
    """Twelve for each of 17 jobs."""
    subprocess.run([BUILD / "tests/cli/resume_test"], cwd=ROOT, env=os.environ | {"KILLS": "12"}, check=True)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    assert shutil.which("slurmctld"), "apt-get install slurmctld slurmd slurm-client munge"
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().split(".")[0]
    values = {"host": host, "ports": [free_port(), free_port()], "user": getpass.getuser(), "cpus": THREADS}
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, **values))
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    run("mungekey", "--keyfile", folder / "munge.key")
    files = [
        f"--{name}={folder}/munge.{name.split('-')[0]}" for name in ["socket", "key-file", "pid-file", "seed-file"]
    ]
    daemons = [subprocess.Popen(["munged", "--foreground", "--force", *files])]
    try:
        wait_for((folder / "munge.socket").exists)
        daemons += [subprocess.Popen([name, "-D"]) for name in ["slurmctld", "slurmd"]]
        wait_for(lambda: b"idle\n" in subprocess.run(["sinfo", "-ho", "%t"], capture_output=True, check=False).stdout)
        yield
    finally:
        for daemon in reversed(daemons):
            daemon.terminate()
            daemon.wait()


def submit(folder, command, count):
    line = " ".join(str(word) for word in command)
    array = ["sbatch", "--parsable", "--chdir", folder, "--output", folder.parent / "slurm-%A-%a.out"]
    job = run(*array, f"--array=1-{count}", "--wrap", f"{line} --shard $SLURM_ARRAY_TASK_ID/{count}").stdout.decode()
    run(*array, f"--dependency=afterok:{job.strip()}", "--wait", "--wrap", f"{line} --join {count} >../joined")


@pytest.mark.usefixtures("slurm")
def test_a_job_array_gives_the_bytes_and_scores_of_one_run(tmp_path):
    whole, divided, imatrix = tmp_path / "whole", tmp_path / "divided", tmp_path / "imatrix.gguf"
    whole.mkdir()
    divided.mkdir()
    ingot("imatrix", "-m", TINY, "-f", SAMPLE, "--chunks", 2, "-o", imatrix)
    options = ["--imatrix", imatrix, "--split-max-tensors", 4, TINY]
    ingot("quantize", *options, whole / "m.gguf", "IQ3_S")
    submit(divided, [tool("quantize"), *options, "m.gguf", "IQ3_S"], 4)
    names = sorted(os.listdir(whole))
    assert sorted(os.listdir(divided)) == names == filecmp.cmpfiles(whole, divided, names, shallow=False)[0]

    scoring = [tool("perplexity"), "--json", "-m", divided / names[0], "--reference", TINY, "-f", SAMPLE, "--gate"]
    submit(divided, [*scoring, "--scores", "scores"], 3)
    assert (tmp_path / "joined").read_bytes() == run(*scoring).stdout

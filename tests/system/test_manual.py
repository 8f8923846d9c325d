"""What the manual tells people to type, and the files that they write."""

import re
import shutil
import subprocess

import pytest
from api import Sandbox
from stack import BUILD, CLEAN_ENV, ROOT, Stack, berth


def shell_blocks(page):
    return re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def run_shell(script, directory, **variables):
    """As root already, and with the stack in $BERTH_DIR."""
    env = {**CLEAN_ENV, "PATH": f"{BUILD}/bin:{CLEAN_ENV['PATH']}", "no_proxy": "*", **variables}
    result = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", 'sudo() { "$@"; }\n' + script],
        cwd=directory,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_guide_s_commands_print_what_it_says(stack, scratch):
    script = "".join(shell_blocks("guide.md"))
    printed = iter(run_shell(script, scratch, BERTH_DIR=str(stack.dir)).splitlines())
    promised = re.findall(r"# prints (.+)", script)
    assert len(promised) > 4
    assert [text for text in promised if not any(text in line for line in printed)] == []
    assert stack.api.ids() == []


def test_a_backup_opens_whole_in_another_place(scratch):
    backup, restore = (block for block in shell_blocks("operations.md") if "berth-backup.tar" in block)
    with Stack(scratch / "first", "node.pool_size=0") as first:
        sandbox = first.api.create(env={"SEALED": "kept"})
        sandbox.start_counter()
        sandbox.count(7)
        secret = {"name": "token", "value": "a value", "hosts": ["api.example.com"], "inject": {"header": "X-Token"}}
        first.api.request("POST", "/v1/credentials", secret).expect(201)
        snapshot = sandbox.snapshot(kind="disk")
        run_shell(
            backup.replace("/var/lib/berth", str(first.dir)),
            scratch,
            BERTH_DIR=str(first.dir),
            BERTH_EDGE_LISTEN="127.0.0.1:0",
        )
    second = Stack(scratch / "second")
    # The manual's commands start it, with the options that are in the backup.
    second.up = second.start
    try:
        run_shell(
            restore.replace("/var/lib/berth", str(second.dir)),
            scratch,
            BERTH_DIR=str(second.dir),
            BERTH_EDGE_LISTEN="127.0.0.1:0",
        )
    finally:
        with second:
            again = Sandbox(second.api, sandbox.id)
            assert (second.api.key, again.count(), again.sh("echo $SEALED")) == (first.api.key, 7, "kept\n")
            assert "node.pool_size" in second.admin("status", "--settings").out
            assert second.api.create(snapshot_id=snapshot, credentials=["token"]).sh("echo booted") == "booted\n"


def test_an_env_file_from_windows_works(stack, scratch):
    file = scratch / "a.env"
    file.write_text(
        'A=1\n\n# note\nexport B = "two  words"\nC=x=#y\nD=old\nFROM_HERE\n', encoding="utf-8-sig", newline="\r\n"
    )
    result = stack.berth(
        "run", "--env-file", file, "-e", "D=new", "--", "printenv", *"ABCD", "FROM_HERE", env={"FROM_HERE": "é"}
    )
    assert result.out == "1\ntwo  words\nx=#y\nnew\né\n", result.err
    for content, message in [
        ("A=1".encode("utf-16"), "save it as UTF-8"),
        (b"A=1\r\nB='open\r\n", "line 2"),
        (b"A=1 # why", "a comment"),
    ]:
        file.write_bytes(content)
        assert message in stack.berth("create", "--env-file", file).err


def test_a_mistyped_variable_or_flag_gets_the_nearest_name():
    assert "the nearest is $BERTH_NODE_POOL_SIZE" in berth("doctor", env={"BERTH_NODE_POOLSIZE": "1"}).err
    for command, nearest in [
        ([BUILD / "bin/berth-edge", "--confg=x"], "--config"),
        ([ROOT / "deploy/quickstart", "--miror"], "--mirror"),
    ]:
        result = subprocess.run(command, env=CLEAN_ENV, capture_output=True, text=True, timeout=60)
        assert result.returncode != 0 and f"the nearest is {nearest}" in result.stderr


def test_the_example_settings_load_and_completion_knows_each_command(scratch):
    example = scratch / "berth.ini"
    example.write_text(re.sub(r"^;", "", berth("generate", "settings").out, flags=re.M))
    assert (berth("doctor", "--config", example).err, "pool_size = 2" in example.read_text()) == ("", True)

    def complete(*words):
        script = f"""source <(berth generate bash); COMP_WORDS=(berth {" ".join(words)}); COMP_CWORD={len(words)}
                     _berth; echo "${{COMPREPLY[*]}}" """
        return run_shell(script, scratch).split()

    assert complete("sna") == ["snapshot", "snapshots"]
    assert complete("run", "--env") == ["--env", "--env-file"]
    assert complete("node", "''") == ["ls", "inspect", "cordon", "uncordon", "drain", "rm"]
    assert complete("credential", "''") == ["create", "rotate", "update", "inspect", "rm", "ls", "audit"]


@pytest.mark.full
def test_installed_under_any_prefix_it_runs_its_main_job(scratch):
    subprocess.run(
        ["cmake", "--install", ROOT / "build", "--prefix", scratch / "before"], check=True, capture_output=True
    )
    prefix = shutil.move(scratch / "before", scratch / "moved")
    with Stack(scratch / "stack", "node.pool_size=0", build=prefix) as stack:
        assert stack.berth("run", "--", "python3", "-c", "print(6*7)").out == "42\n"
        assert stack.api.request("GET", "/console/xterm.js").status == 200

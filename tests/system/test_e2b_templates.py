"""E2B's Template.build, and the code interpreter."""

import base64
import os

import e2b
import e2b_code_interpreter
import pytest
from e2b import Sandbox, Template
from e2b_clients import CLI, control, node, point_at, raw, run_client
from stack import ROOT
from templates import IMAGES, Layout, remove_templates, skopeo_copy

SMALL = {"cpu_count": 1, "memory_mb": 256}
OLD_SDK = """
from e2b import Template
Template.build(Template().from_template("app:v1").copy("notes.txt", "old.txt"), "old", cpu_count=1, memory_mb=256)
"""
INTERPRETER = """
const { Sandbox } = require('@e2b/code-interpreter')
Sandbox.create().then(async (sandbox) => {
  const context = await sandbox.createCodeContext()
  await sandbox.runCode('x = 6', { context })
  console.log((await sandbox.runCode('x * 7', { context })).text)
})
"""


@pytest.fixture(autouse=True)
def environment(stack, monkeypatch):
    yield point_at(stack, monkeypatch)
    remove_templates(stack.api)
    # Their cached steps expire too, since other tests count what this stack has stored.
    stack.sql("UPDATE snapshots SET created_at = now() - interval '1 year' WHERE origin = 'build'")


def build(template, name, **options):
    lines = []
    info = Template.build(template, name, on_build_logs=lambda entry: lines.append(entry.message), **SMALL, **options)
    return info, lines


def recipe(context):
    (context / "src/deep").mkdir(parents=True, exist_ok=True)
    (context / "notes.txt").write_text("notes\n")
    (context / "src/left-out.txt").touch()
    if not (context / "src/deep/big.bin").exists():
        (context / "src/deep/big.bin").write_bytes(os.urandom(3 << 20))
    return (
        Template(file_context_path=context)
        .from_base_image()
        .set_envs({"PATH": "/opt/bin:$PATH"})
        .set_workdir("/app")
        .copy("src/**/*.bin", "data")
        .run_cmd("seq 250; echo $USER $PWD > built")
        .set_start_cmd("touch /tmp/up; sleep 1000", e2b.wait_for_file("/tmp/up"))
    )


@pytest.mark.parametrize("ready", ["", "while pgrep -f 'no confi[g]'; do sleep 0.1; done"])
def test_a_start_command_that_fails_fails_the_build_whatever_the_ready_check_says(ready):
    template = Template().from_base_image().set_start_cmd("echo no config; exit 1", ready)
    with pytest.raises(e2b.BuildException, match="exited with 1; the output ends: no config"):
        build(template, "broken")
    assert not Template.exists("broken")


def test_a_build_with_its_log_cache_tags_and_start_command(api, scratch):
    first, log = build(recipe(scratch), "app:v1", tags=["default"])
    assert [line for line in log if line.isdigit()] == [str(n) for n in range(1, 251)]
    second, log = build(recipe(scratch), "app:v2")
    assert (log.count("    cached"), "250" in log) == (4, False)

    sandbox = Sandbox.create(f"app:{first.build_id}")
    assert (
        sandbox.commands.run("cat built; ls /tmp/up; find data -type f -user user").stdout
        == "user /app\n/tmp/up\ndata/deep/big.bin\n"
    )
    assert sandbox.commands.run("mkdir /usr/local/lib/node_modules /code/a; sudo id -u").stdout == "0\n"
    assert sandbox.files.read("/app/data/deep/big.bin", format="bytes") == (scratch / "src/deep/big.bin").read_bytes()
    assert api.get("/v1/templates/app")["config"]["env"]["PATH"].startswith("/opt/bin:/usr/local/sbin")

    assert Template.assign_tags("app:v2", "stable").build_id == second.build_id
    Template.remove_tags("app", ["v2"])
    assert [tag.tag for tag in Template.get_tags("app")] == ["default", "stable", "v1"]
    assert (Template.exists("app"), Template.exists("absent")) == (True, False)
    assert Template.get_info("app").default_build.memory_mb == 256
    assert [info.names for info in Template.list().next_items()] == [["app"], ["base"]]
    assert [found.build_id for found in Template.list_builds("app").next_items()] == [second.build_id, first.build_id]
    assert [Template.delete("app") for _ in range(2)] == [True, False]


def test_a_failed_build_names_its_step_and_an_upload_s_url_serves_once(api):
    with pytest.raises(e2b.BuildException, match="step 2: RUN exit 7: it exited with 7"):
        build(Template().from_base_image().set_envs({"A": "b"}).run_cmd("exit 7"), "broken")
    assert not Template.exists("broken")
    offer = control(api, "GET", "/templates/any/files/hash").expect(201)
    path = offer["url"].removeprefix(f"http://{api.address}")
    assert [raw(api, "PUT", url, b"no tar").status for url in (path + "x", path, path)] == [403, 200, 403]
    assert (offer["present"], control(api, "GET", "/templates/any/files/hash").json["present"]) == (False, True)


@pytest.mark.full
def test_the_other_clients_build_too(stack, scratch):
    build(recipe(scratch), "app:v1")
    run_client(stack, ROOT / "build/venv-e2b/bin/python", "-c", OLD_SDK, cwd=scratch)
    assert Sandbox.create("old").commands.run("cat old.txt; ls /tmp/up").stdout == "notes\n/tmp/up\n"
    (scratch / "Dockerfile").write_text("FROM e2bdev/base\nCOPY notes.txt /notes\n")
    node(stack, CLI, "template", "create", "by-cli", "--path", scratch, "--cpu-count=1", "--memory-mb=256")
    assert Sandbox.create("by-cli").files.read("/notes") == "notes\n"


@pytest.mark.full
def test_the_code_interpreter(stack, scratch):
    """The tests have no network, so the packages come in an image, which takes the place of `base`."""
    layout = Layout(scratch / "layout")
    skopeo_copy(
        layout.finish(layout.image([(IMAGES / "interpreter.tar").read_bytes()], plain=True)),
        f"oci-archive:{scratch}/image.tar",
    )
    result = stack.berth("template", "import", "base", scratch / "image.tar")
    assert result.returncode == 0, result.err

    sandbox, other = e2b_code_interpreter.Sandbox.create(envs={"A": "one"}), e2b_code_interpreter.Sandbox.create()
    assert sandbox.run_code("6 * 7", timeout=900).text == "42"
    assert [each["state"] for each in stack.api.get("/v1/builds?name=code-interpreter")["data"]] == ["succeeded"]
    draw = "import random, numpy; print(random.random()); numpy.random.rand()"
    first, second = sandbox.run_code(draw), other.run_code(draw)
    assert (first.logs.stdout != second.logs.stdout, first.text != second.text, first.execution_count) == (
        True,
        True,
        2,
    )
    other.kill()

    show = "import os; os.environ['A'] + os.environ.get('B', '')"
    assert [sandbox.run_code(show, envs=envs).text for envs in ({"A": "1", "B": "2"}, None)] == ["12", "one"]
    error = sandbox.run_code("kept = 41; 1 / 0").error
    assert (error.name, "1 / 0" in error.traceback) == ("ZeroDivisionError", True)
    (chart,) = sandbox.run_code("import matplotlib.pyplot as p; p.plot([1, 3, 2]); p.show()", timeout=200).results
    assert base64.b64decode(chart.png).startswith(b"\x89PNG")
    assert chart.chart.elements[0].points == [(0, 1), (1, 3), (2, 2)]
    assert sandbox.run_code("const n = 41; process.env.A", language="js", timeout=200).text == "one"
    assert sandbox.run_code("n=41; echo $A $PWD", language="bash").logs.stdout == ["one /home/user\n"]
    assert "<table" in sandbox.run_code("import pandas; pandas.DataFrame({'a': [1]})").results[0].html
    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("import time; time.sleep(1000)", timeout=2)
    with pytest.raises(e2b.SandboxException, match="501.*java"):
        sandbox.run_code("1", language="java")

    context = sandbox.create_code_context(cwd="/tmp", request_timeout=200)
    assert sandbox.run_code("kept", context=context).error.name == "NameError"
    assert sandbox.run_code("import os; os.getcwd()", context=context).text == "/tmp"
    sandbox.remove_code_context(context)
    assert len(sandbox.list_code_contexts()) == 3

    sandbox.pause()
    (child,) = sandbox.connect().fork()
    assert [member.run_code("kept += 1; kept").text for member in (sandbox, child)] == ["42", "42"]
    assert child.run_code("n + 1", language="js").text == "42"
    assert child.run_code("echo $((n + 1))", language="bash").logs.stdout == ["42\n"]
    assert node(stack, "-e", INTERPRETER) == "42\n"

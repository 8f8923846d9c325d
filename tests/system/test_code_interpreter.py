"""The code interpreter template's server, as E2B's SDK reads it. It runs outside a VM here, which is much faster;
test_e2b_templates.py builds the template."""

import base64
import os
import signal
import socket
import subprocess

import e2b
import pytest
from api import wait_until
from e2b_code_interpreter import Sandbox
from stack import ROOT


@pytest.fixture(scope="module")
def server(shared_scratch):
    home = shared_scratch / "interpreter"
    home.mkdir()
    command = ["/usr/bin/python3", "-B", ROOT / "deploy/templates/code-interpreter/server.py"]
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "PYTHONDONTWRITEBYTECODE": "1", "LASTING": "kept"}
    # Its kernels end with the namespace.
    with subprocess.Popen(["unshare", "--pid", "--kill-child", "--mount-proc", *command], env=env) as process:
        try:
            wait_until(lambda: process.poll() is not None or listens(), "the server listens", 200)
            yield home
        finally:
            os.kill(process.pid, signal.SIGKILL)


def listens():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 49999)) == 0


@pytest.fixture
def interpreter(server, monkeypatch):
    """In its debug mode the SDK makes no sandbox, and calls localhost."""
    monkeypatch.setenv("E2B_DEBUG", "true")
    return Sandbox.create(api_key="e2b_0")


def runner(interpreter, language):
    return lambda code, **options: interpreter.run_code(code, language=language, **options)


def test_javascript(interpreter, server):
    run = runner(interpreter, "js")
    first = run("const x = 6; console.log('é'); console.error('bad'); ({ x, list: [1] })")
    assert (first.logs.stdout, first.logs.stderr, first.results[0].json) == (["é\n"], ["bad\n"], {"x": 6, "list": [1]})
    assert run("const x = await new Promise((done) => setTimeout(done, 50, 7)); x * 6").text == "42"
    (server / "local.mjs").write_text("export default 'local'; export const n = 1n")
    run("import name, { n as count } from './local.mjs'\nimport * as os from 'node:os'")
    assert run("[name, count, typeof os.cpus, (await import('path')).sep, require('path').sep].join(' ')").text == (
        "local 1 function / /"
    )
    assert [run(code).text for code in ("let y", "null", "NaN", "process.cwd()")] == [None, "null", "NaN", str(server)]
    errors = [
        run(code).error for code in ("missing", "1 +", "throw 'text'", "await Promise.reject(new RangeError('r'))")
    ]
    assert [error.name for error in errors] == ["ReferenceError", "SyntaxError", "Error", "RangeError"]
    assert (errors[0].value, errors[2].value) == ("missing is not defined", "text")
    show = "process.env.LASTING + process.env.B"
    assert [run(show, envs=envs).text for envs in ({"LASTING": "1", "B": "2"}, None)] == ["12", "keptundefined"]
    assert len("".join(run("console.log('a'.repeat(1e6))").logs.stdout)) == 1000001
    assert run(f"'{'a' * 1000000}'").text == "a" * 1000000
    run("Promise.reject(new Error('unhandled')); setTimeout(() => { throw new Error('late') })")
    for endless in "for (;;);", "await new Promise(() => {})":
        with pytest.raises(e2b.TimeoutException):
            run(endless, timeout=0.5)
        assert run("x").text == "7"
    assert run("process.exit(3)").error.value == "3"
    assert run("typeof x").text == "undefined"


def test_bash(interpreter, server):
    run = runner(interpreter, "bash")

    def printed(code, **options):
        return "".join(run(code, **options).logs.stdout)

    first = run("x='it'\\''s'; greet() { echo \"$x\"; }\ncd /usr\necho bad >&2; cat <<END\n$x\nEND")
    assert (first.logs.stdout, first.logs.stderr, first.error) == (["it's\n"], ["bad\n"], None)
    assert printed("greet; pwd; cat; printf '\\xff'") == "it's\n/usr\n\ufffd"
    assert [run(code).error.value for code in ("false", "if", "missing")] == ["1", "2", "127"]
    show = "printenv LASTING B"
    assert [printed(show, envs=envs) for envs in ({"LASTING": "$'", "B": "2"}, None)] == ["$'\n2\n", "kept\n"]
    assert printed(f"sleep 1000 & # {'a' * 1000000}\nseq 100000").endswith("\n100000\n")
    run("(seq 1000000; touch ~/printed) &")
    wait_until((server / "printed").exists, "a job goes on printing between runs")
    for endless in "sleep 1000; x=lost", "while :; do :; done":
        with pytest.raises(e2b.TimeoutException):
            run(endless, timeout=0.5)
        assert printed("greet") == "it's\n"
    assert run("exit 4").error.value == "4"
    assert printed("echo ${x-gone}") == "gone\n"


def test_contexts_have_their_own_language_directory_and_variables(interpreter):
    for language, where in (
        ("python", "import os; print(os.getcwd())"),
        ("js", "console.log(process.cwd())"),
        ("bash", "pwd"),
    ):
        context = interpreter.create_code_context(language=language, cwd="/usr")
        interpreter.restart_code_context(context)
        assert "".join(interpreter.run_code(where, context=context).logs.stdout) == "/usr\n"
        interpreter.remove_code_context(context)
    assert [context.language for context in interpreter.list_code_contexts()] == ["python", "javascript", "bash"]
    with pytest.raises(e2b.SandboxException, match="501.*java; it has python, javascript, bash"):
        interpreter.run_code("1", language="java")


def test_python_gives_data_and_json(interpreter):
    frame = "{'a': [1, 2], 3: [0.5, None], 'when': pandas.to_datetime(['2030-01-02', None])}"
    (result,) = interpreter.run_code(f"import numpy, pandas; pandas.DataFrame({frame})").results
    assert result.data == {"a": [1, 2], "3": [0.5, None], "when": ["2030-01-02T00:00:00", None]}
    assert interpreter.run_code("{'a': numpy.arange(2)}").results[0].json == {"a": [0, 1]}
    for code in "cycle = []; cycle.append(cycle); cycle", "pandas.DataFrame(numpy.zeros((1000001, 1)))", "7":
        execution = interpreter.run_code(code)
        assert (execution.error, execution.results[0].json, execution.results[0].data) == (None, None, None)
    assert interpreter.run_code("import os; os._exit(1)").error.name == "KernelDied"
    assert interpreter.run_code("import pandas; pandas.DataFrame({'a': [1]})").results[0].data == {"a": [1]}


def test_python_gives_charts(interpreter):
    def chart(code):
        execution = interpreter.run_code(f"import datetime, pandas, matplotlib.pyplot as p\n{code}\np.show()")
        (result,) = execution.results
        assert (execution.error, base64.b64decode(result.png)[:4], result.extra or {}) == (None, b"\x89PNG", {})
        return result.chart

    def fields(chart, *names):
        return [tuple(getattr(element, name) for name in names) for element in chart.elements]

    line = chart(
        "p.plot([datetime.date(2030, 1, 1), datetime.date(2030, 1, 3)], [1, 10], label='sales'); p.axhline(2)\n"
        "p.yscale('log'); p.title('Sales'); p.ylabel('Mass (kg)')"
    )
    assert (line.type, line.title, line.x_scale, line.y_scale) == ("line", "Sales", "datetime", "log")
    assert (line.x_label, line.y_label, line.y_unit) == (None, "Mass (kg)", "kg")
    assert fields(line, "label", "points") == [("sales", [("2030-01-01T00:00:00", 1), ("2030-01-03T00:00:00", 10)])]
    series = chart("pandas.Series([1, None], pandas.date_range('2030-01-01', periods=2)).plot()")
    assert fields(series, "points") == [([("2030-01-01T00:00:00", 1), ("2030-01-02T00:00:00", None)],)]
    scatter = chart("p.colorbar(p.scatter(['a', 'b'], [3, 4], c=[1, 2]))")
    assert (scatter.type, scatter.x_scale) == ("scatter", "categorical")
    assert fields(scatter, "label", "points") == [("Dataset 0", [("a", 3), ("b", 4)])]

    bars = [("x", "a", 5), ("y", "a", 5), ("x", "b", 1), ("y", "b", 2)]
    for kind in "bar", "barh":
        bar = chart(f"pandas.DataFrame({{'a': [5, 5], 'b': [1, 2]}}, ['x', 'y']).plot.{kind}()")
        assert (bar.type, fields(bar, "label", "group", "value")) == ("bar", bars)
    pie = chart("p.pie([90, 10], labels=['no', 'yes'])")
    assert fields(pie, "label", "angle", "radius") == [("no", 324, 1), ("yes", 36, 1)]
    for options in "", "patch_artist=True, vert=False, showmeans=True":
        box = chart(f"p.boxplot([[1, 2, 3, 4, 5], [10, 11, 12, 13, 99]], labels=['a', 'b'], {options})")
        assert fields(box, "label", "min", "first_quartile", "median", "third_quartile", "max", "outliers") == [
            ("a", 1, 2, 3, 4, 5, []),
            ("b", 10, 11, 12, 13, 13, [99]),
        ]
    both = chart("figure, (a, b) = p.subplots(2); figure.suptitle('Both'); a.plot([1, 2]); b.imshow([[1]])")
    assert (both.type, both.title, fields(both, "type")) == ("superchart", "Both", [("line",), ("unknown",)])

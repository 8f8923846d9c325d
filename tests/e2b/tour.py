"""What a program does with E2B's Python SDK, in whichever version runs this. The argument is sync or async."""

import asyncio
import inspect
import os
import sys
import urllib.request

import e2b

IS_ASYNC = sys.argv[1] == "async"
Sandbox = e2b.AsyncSandbox if IS_ASYNC else e2b.Sandbox


async def get(result):
    return await result if inspect.isawaitable(result) else result


async def failure(action):
    try:
        await get(action())
    except Exception as error:
        return error
    raise AssertionError("it did not fail")


async def commands(sandbox):
    result = await get(sandbox.commands.run("echo $USER $PWD $A $B; echo odd >&2", envs={"B": "two"}))
    assert (result.stdout, result.stderr) == ("user /home/user one two\n", "odd\n"), result
    error = await failure(lambda: sandbox.commands.run("exit 3", user="root"))
    assert (type(error), error.exit_code) == (e2b.CommandExitException, 3), error
    assert isinstance(await failure(lambda: sandbox.commands.run("sleep 60", timeout=1)), e2b.TimeoutException)

    reader = await get(sandbox.commands.run("read line; echo got $line", background=True, stdin=True, timeout=0))
    assert reader.pid in [process.pid for process in await get(sandbox.commands.list())]
    await get(reader.disconnect())
    again = await get(sandbox.commands.connect(reader.pid))
    await get(sandbox.commands.send_stdin(reader.pid, "it\n"))
    assert (await get(again.wait())).stdout == "got it\n"
    assert not await get(sandbox.commands.kill(reader.pid))

    shown = []
    size = e2b.PtySize(rows=24, cols=80)
    terminal = await get(sandbox.pty.create(size, **({"on_data": shown.append} if IS_ASYNC else {})))
    await get(sandbox.pty.resize(terminal.pid, e2b.PtySize(rows=31, cols=99)))
    await get(sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n"))
    await get(terminal.wait(**({} if IS_ASYNC else {"on_pty": shown.append})))
    assert b"31 99" in b"".join(shown), shown


async def files(sandbox):
    content, events = os.urandom(700_000), []
    assert await get(sandbox.files.make_dir("d"))
    assert not await get(sandbox.files.make_dir("~/d"))
    watch = await get(sandbox.files.watch_dir("d", **({"on_event": events.append} if IS_ASYNC else {})))
    written = await get(sandbox.files.write_files([{"path": 'd/a "b"', "data": content}, {"path": "d/é", "data": ""}]))
    assert [info.path for info in written] == ['/home/user/d/a "b"', "/home/user/d/é"], written
    assert await get(sandbox.files.read('d/a "b"', format="bytes")) == content
    await get(sandbox.files.rename("d/é", "d/c"))
    listed = await get(sandbox.files.list("d"))
    assert [(e.name, e.size, e.owner) for e in listed] == [('a "b"', len(content), "user"), ("c", 0, "user")], listed
    while ("c", "create") not in [(event.name, event.type.value) for event in events]:
        await asyncio.sleep(0.05)
        events += [] if IS_ASYNC else watch.get_new_events()
    await get(watch.stop())
    assert urllib.request.urlopen(sandbox.download_url('d/a "b"', use_signature_expiration=600)).read() == content
    await get(sandbox.files.remove("d/c"))
    assert isinstance(await failure(lambda: sandbox.files.read("d/c")), e2b.NotFoundException)


async def main():
    sandbox = await get(Sandbox.create(envs={"A": "one"}, metadata={"a b": "c&d%2B+"}))
    await commands(sandbox)
    await files(sandbox)
    assert await get(sandbox.is_running())
    await get(sandbox.pause())
    assert not await get(sandbox.is_running())
    (found,) = await get(Sandbox.list(query=e2b.SandboxQuery(metadata={"a b": "c&d%2B+"})).next_items())
    assert (found.sandbox_id, found.state) == (sandbox.sandbox_id, e2b.SandboxState.PAUSED), found
    woken = await get(Sandbox.connect(sandbox.sandbox_id))
    assert await get(woken.files.exists("d"))
    sleeper = await get(woken.commands.run("sleep 100", background=True))
    assert await get(woken.kill())
    assert isinstance(await failure(sleeper.wait), e2b.TimeoutException)
    assert not await get(woken.kill())
    assert isinstance(await failure(woken.get_info), e2b.NotFoundException)
    print("done")


asyncio.run(main())

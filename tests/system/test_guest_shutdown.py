"""`reboot` and its kin, which end the workload as a stop does."""

from api import wait_until

# It takes a moment over its last words, and does not sync them.
POLITE = """
trap 'trap "" TERM; sleep 1; echo $1 >> /goodbyes; exit' TERM
touch /run/$1
while :; do sleep 300 & wait; done
"""
NESTED = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); mkdir inner; echo $$ > inner/cgroup.procs"


def test_a_reboot_lets_every_process_end_in_good_order(sandbox):
    sandbox.file("PUT", "/polite", POLITE.encode()).expect(200)
    sandbox.start("exec sh /polite command")
    sandbox.sh("setsid sh /polite daemon > /dev/null 2>&1 &")
    sandbox.start(f"{NESTED}; exec sh /polite nested")
    stopped = sandbox.start("exec sh /polite stopped")
    terminal = sandbox.start("exec bash --norc -i", pty={})
    # Only a hang-up ends the shell, and one that came too soon would end its job.
    terminal.write(b"trap 'echo shell >> /goodbyes' EXIT; sh /polite job\n").expect(200)
    sandbox.start("trap '' TERM; touch /run/deaf; sleep 300")
    names = ["command", "daemon", "nested", "stopped", "job"]
    wait_until(lambda: {*names, "deaf"} <= set(sandbox.sh("ls /run").split()), "all are ready")
    stopped.steer("signal", signal="STOP").expect(200)

    sandbox.start("reboot")
    wait_until(lambda: sandbox.file("GET", "/goodbyes").status == 200, "the first has ended")
    sandbox.event("rebooted")
    assert sorted(sandbox.sh("cat /goodbyes").split()) == sorted([*names, "shell"])


def test_poweroff_and_halt_keep_what_was_written(sandbox):
    for number, command in enumerate(["poweroff", "halt"], 1):
        sandbox.post(":exec", {"command": ["sh", "-c", f"echo {command} > /last; {command}"]})
        sandbox.event("rebooted", number)
        assert sandbox.sh("cat /last") == f"{command}\n"

"""The services' database layer, against a real PostgreSQL."""

import shutil
import subprocess

from stack import SANITIZED


def test_a_connection_takes_any_number_of_different_statements(stack, scratch):
    # The checkout may be closed to that user.
    program = shutil.copy(SANITIZED / "tests/statements", scratch)
    env = {"BERTH_DATABASE_URL": "host=/proc/self/cwd dbname=berth"}
    result = subprocess.run(
        [program], user="postgres", cwd=stack.dir / "run/postgres", env=env, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout) == (0, f"{3 * sum(range(1000))}\n"), result.stderr

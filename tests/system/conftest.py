import json
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from api import EMULATED, PATIENCE
from cluster import Cluster
from egress import OPERATOR
from internet import Internet
from stack import Stack, read_if_there

# The modules of each lane but the first, which has the rest. The three take about as long as each other.
LANES = {
    2: """build_instructions builds connections console credential_answers credentials docker_builds e2b e2b_host_names
        e2b_network e2b_templates egress egress_clients egress_dns images jail neighbours probe pulls schemathesis
        templates trust""",
    3: "cluster leases manual object_store recovery stack stored tls vaults",
}
LANE_OF = {f"test_{name}": lane for lane, names in LANES.items() for name in names.split()}

# A background job inherits SIGINT as ignored, and would pass that on to the programs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def time_limit(request):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test ran out of time"))
    given = request.node.get_closest_marker("minutes")
    minutes = given.args[0] if given else 25 if request.node.get_closest_marker("full") else 5
    signal.setitimer(signal.ITIMER_REAL, minutes * 60 * PATIENCE, 60)
    yield
    signal.setitimer(signal.ITIMER_REAL, 0)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long tests")
    parser.addoption("--lane", type=int, choices=[1, *LANES], help="run only one of the parts that can go at once")


def pytest_collection_modifyitems(config, items):
    if lane := config.getoption("--lane"):
        items[:] = [item for item in items if LANE_OF.get(item.path.stem, 1) == lane]
    for item in items:
        if item.get_closest_marker("full") and not config.getoption("--full"):
            item.add_marker(pytest.mark.skip(reason="a long test: run `tests/run --full`"))


def scratch_directory():
    """On a real disk: /tmp may be memory."""
    directory = Path(tempfile.mkdtemp(prefix="berth-test-", dir="/var/tmp"))
    directory.chmod(0o755)
    yield directory
    shutil.rmtree(directory)


scratch = pytest.fixture(scratch_directory, name="scratch")
shared_scratch = pytest.fixture(scratch_directory, name="shared_scratch", scope="session")


@pytest.fixture(scope="session")
def shared_stack(shared_scratch):
    with Stack(shared_scratch / "stack", "monitor.listen=127.0.0.1:7790") as stack:
        yield stack


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    for stack in item.funcargs.values() if report.failed else []:
        for log in stack.dir.glob("log/*.log") if isinstance(stack, Stack) else []:
            report.sections.append((log.name, "\n".join(read_if_there(log).splitlines()[-25:])))
        for name, text in stack.logs().items() if isinstance(stack, Cluster) else []:
            report.sections.append((str(name), "\n".join(text.splitlines()[-12:])))
    return report


@pytest.fixture
def stack(shared_stack):
    """The stack that most tests share. Each finds it without sandboxes and snapshots."""
    yield shared_stack
    shared_stack.api.delete_all()


@pytest.fixture
def api(stack):
    return stack.api


@pytest.fixture
def new_tenant(api):
    made = []

    def make(**options):
        made.append(api.tenant(**options))
        return made[-1]

    yield make
    for tenant in made:
        api.request("PATCH", f"/v1/organizations/{tenant.organization}", {"quotas": {"requests_per_second": None}})
        tenant.delete_all()


@pytest.fixture
def sandbox(api):
    return api.create()


@pytest.fixture(scope="session")
def shared_internet(shared_scratch):
    with Internet(shared_scratch / "internet") as internet:
        yield internet


@pytest.fixture
def internet(shared_internet):
    shared_internet.forget()
    routes = dict(shared_internet.routes)
    yield shared_internet
    shared_internet.routes = routes


@pytest.fixture(scope="session")
def wiring(shared_scratch, shared_internet):
    # As an editor on Windows saves it.
    operator = shared_scratch / "operator.json"
    operator.write_text(json.dumps(OPERATOR, indent=2), encoding="utf-8-sig", newline="\r\n")
    return [*shared_internet.settings, f"gateway.policy_file={operator}", "gateway.max_connections=40"]


@pytest.fixture(scope="session")
def common_wired_stack(shared_scratch, wiring):
    with Stack(shared_scratch / "wired", *wiring) as stack:
        yield stack


@pytest.fixture(scope="module")
def shared_wired_stack(shared_scratch, wiring, request):
    """A module that has SETTINGS gets one of its own. So does each on an emulated host, where idle VMs cost much."""
    if not hasattr(request.module, "SETTINGS") and not EMULATED:
        yield request.getfixturevalue("common_wired_stack")
        return
    with Stack(shared_scratch / request.module.__name__, *wiring, *getattr(request.module, "SETTINGS", [])) as stack:
        yield stack


@pytest.fixture
def wired_stack(shared_wired_stack, internet):
    """One whose gateway reaches the test internet."""
    yield shared_wired_stack
    internet.go.set()
    shared_wired_stack.api.delete_all()

"""The benchmarks' harness and tables. Calls here report made-up times, so nothing is timed."""

import runpy
import sys

import pytest
import torch

from benchmarks import report, timing
from benchmarks.harness import Case, Unavailable, measure
from tests.processes import ROOT, quiet_python

CPU = torch.device("cpu")


def test_the_benchmark_tables_match_the_raw_results():
    assert report.updated_page() == report.PAGE.read_text(), "run python -m benchmarks.report"


def test_the_harness_keeps_lost_rows_and_refuses_wrong_ones():
    x = torch.randn(1000, 250, requires_grad=True)

    def absent():
        raise Unavailable("not installed")

    contenders = {
        "meshgraph": lambda: lambda: 2 * x,
        "peer": lambda: lambda: x + x,
        "absent": absent,
    }
    row = measure(Case({"n": 1}, contenders, [x]), x.device)
    assert row["contenders"]["meshgraph"]["both"]["peak_bytes"] == pytest.approx(2e6, rel=0.01)
    assert "n/a, absent: not installed" in report.table(
        "any", {"hardware": "", "threads": 1, "versions": {}, "rows": [row]}
    )
    contenders["wrong gradient"] = lambda: lambda: x + x.detach()
    with pytest.raises(AssertionError, match="wrong gradient disagrees on result 1"):
        measure(Case({}, contenders, [x]), x.device)


@pytest.fixture
def costing(monkeypatch):
    """Makes contenders that take the given milliseconds on one thread and on two."""
    clock = [0.0]
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])

    def contender(one, two, result=1.0):
        def run():
            clock[0] += (one, two)[torch.get_num_threads() - 1] / 1e3
            return torch.tensor(result)

        return lambda: run

    with timing.using_threads(2):
        yield contender


def table_row(case):
    results = {"hardware": "", "threads": 2, "versions": {}, "rows": [measure(case, CPU)]}
    names, _, cells = report.table("any", results).splitlines()[-3:]
    return dict(zip(names.strip("| ").split(" | "), cells.strip("| ").split(" | "), strict=True))


def test_each_peer_counts_on_its_best_threads_and_meshgraph_on_all(costing):
    contenders = {"meshgraph": costing(1, 2), "serial": costing(6, 40), "wide": costing(16, 8)}
    assert table_row(Case({}, contenders)) == {
        "meshgraph": "2.00",
        "serial": "6.00 (1)",
        "wide": "8.00",
        "**speed-up**": "**3.0x**",
    }


def test_another_network_need_not_agree_and_gives_no_speed_up(costing):
    contenders = {"meshgraph": costing(4, 2), "large": costing(60, 30, result=5.0)}
    row = table_row(Case({}, contenders, other_networks=["large"]))
    assert row == {"meshgraph": "2.00", "large": "30.0", "large takes": "15.0x"}


def test_the_suites_for_gpus_need_no_extra():
    code = (
        "import sys, benchmarks.__main__, benchmarks.gat, benchmarks.deformable;print(*sys.modules)"
    )
    assert not {"av", "pybvh", "timm", "lightning"} & {*quiet_python(ROOT, "-c", code).split()}


def test_the_graph_attention_benchmark_takes_an_edge_list(tmp_path, monkeypatch, capsys):
    def run_benchmark(*args):
        monkeypatch.setattr(sys, "argv", ["benchmarks.graph_attention", *args])
        runpy.run_module("benchmarks.graph_attention", run_name="__main__")

    monkeypatch.chdir(tmp_path)
    edges = "# roads\r\nfrom;to\r\n\r\n10;20\r\n20;7\r\n7;10\r\n"
    (tmp_path / "My edges.CSV").write_text(edges, "utf-8-sig")
    run_benchmark("My edges.CSV", "--no-compile", "--threads=2")

    printed = capsys.readouterr().out
    assert "| GATv2 | My edges.CSV | 3 | 6 |" in printed
    assert "n/a, SDPA: it scores by dot products only" in printed
    suffixes = {path.suffix for path in (tmp_path / "benchmark-results").iterdir()}
    assert suffixes == {".json", ".md", ".png"}

    (tmp_path / "bad.txt").write_text("1 2\n3\n")
    with pytest.raises(SystemExit, match=r"bad\.txt: line 2 does not start"):
        run_benchmark("bad.txt")

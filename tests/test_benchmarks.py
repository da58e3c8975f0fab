"""The benchmarks' own machinery. No test looks at a time."""

import sys
from importlib import import_module

import pytest
import torch

import rnsde_lightning as rl
from experiments import benchmarks
from experiments.benchmarks import peers
from experiments.benchmarks.sinkhorn import _attempt
from experiments.benchmarks.timing import call_cost
from tests.support import cloud

SPHERE = rl.Sphere()


def test_every_name_has_its_function():
    for name, module in (benchmarks.MEASUREMENTS | benchmarks.TIMINGS).items():
        assert callable(getattr(import_module(f"experiments.benchmarks.{module}"), name))


def test_a_missing_peer_is_named_and_a_wrong_name_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(peers, "find_spec", lambda _: None)
    monkeypatch.setattr(sys, "argv", ["benchmarks", "brownian", "--folder", str(tmp_path)])
    benchmarks.main()
    assert "needs geomstats" in capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", ["benchmarks", "sinkhon"])
    with pytest.raises(SystemExit, match="sinkhorn"):
        benchmarks.main()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("precision", "counts"), [("float64", True), ("float32", False)])
def test_a_peer_counts_only_if_its_plan_has_the_marginals(precision, counts):
    """In float32 the plain kernel underflows."""
    cost = SPHERE.cost(SPHERE.uniform(30), cloud(SPHERE, 30, 0.1)).double()
    peer = peers.Peer(
        "POT", "", lambda *problem: peers._pot("sinkhorn", precision, "NumPy", *problem)
    )
    assert _attempt(cost, 0.01, peer, patience=1.0).is_bound != counts


def test_peak_memory_is_that_of_the_call():
    def gigabytes(size):
        return call_cost(_filling, size).gigabytes

    assert gigabytes(10**8) - gigabytes(1) == pytest.approx(0.4, abs=0.05)


def _filling(size):
    return lambda: torch.ones(size)

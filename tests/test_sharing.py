"""Work that is spread over cores, and loops that must not make a GPU wait."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import rnsde_lightning as rl
from rnsde_lightning import cores
from rnsde_lightning.nets.grid import GridFeatures
from rnsde_lightning.solvers import PathDensity, walk
from tests.support import cloud

SPHERE = rl.Sphere()
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return rl.fit(cloud(SPHERE, 400, 0.3), SPHERE, steps=30, progress_bar=False).cpu().quick(12)


@pytest.mark.parametrize(("count", "rows_each"), [(0, 1), (1, 10**6), (3, 10**6), (10**6 + 1, 1)])
def test_blocks_hold_every_item_and_none_is_empty_or_large(count, rows_each):
    sizes = cores.block_sizes(count, CPU, rows_each)
    assert sum(sizes) == count
    assert all(0 < size <= max(1, 12_000 // rows_each) for size in sizes)


def test_results_do_not_depend_on_the_cores(model, two_threads, monkeypatch):
    monkeypatch.setattr(cores, "_ROWS", 100)

    def results():
        x = model.sample(400, seed=1)
        return x, model.log_prob(x[:20], paths=16)

    with torch.inference_mode():
        shared = results()
    torch.set_num_threads(1)
    assert_close(shared, results(), atol=0, rtol=0)
    assert len(shared[0].unique(dim=0)) == 400


def test_an_error_in_a_thread_arrives_and_the_thread_count_is_kept(two_threads):
    with pytest.raises(ZeroDivisionError):
        list(cores.parallel_map(lambda piece: 1 / piece, [1, 0, 2], CPU))
    assert list(cores.parallel_map(lambda _: torch.get_num_threads(), [0, 1], CPU)) == [1, 1]
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


@pytest.mark.parametrize("blur", [0.001, 0.1, 10.0])
def test_one_noise_scale_for_all_points_gives_the_same_grid_features(blur):
    grid, x = GridFeatures(3, [0.3, 0.02, 1e-6], [64, 256, 1024]), SPHERE.uniform(50)
    torch.nn.init.normal_(grid.table)
    shared = torch.full((1, 1), blur)
    assert_close(grid(x, shared), grid(x, shared.expand(50, 1)), atol=1e-3, rtol=0)


class HostReads(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.count += operation.overloadpacket.__name__ in ("_local_scalar_dense", "nonzero")
        return operation(*arguments, **options or {})


def test_the_iteration_on_tensors_reads_a_value_only_every_few_steps():
    cost, reads = torch.stack([SPHERE.cost(SPHERE.uniform(50), SPHERE.uniform(50))] * 2), []
    for limit in (40, 80):
        with HostReads() as seen:
            result = rl.sinkhorn(
                cost, 0.01, 1e-30, warm_start=torch.zeros(50), max_iterations=limit
            )
        assert result.iterations == limit
        reads.append(seen.count)
    assert 0 < reads[1] - reads[0] <= 40 * 2 / 4 + 4


def test_the_solver_loops_read_no_value(model, tmp_path):
    """Tensors on the meta device hold no values, so reading one raises an error."""
    model.save(tmp_path / "model.ckpt")
    empty, generator = rl.load(tmp_path, "cpu").to("meta"), torch.Generator()
    x = torch.empty(10, 3, device="meta")
    *_, last = walk(empty.solver, x, empty.steps(), generator)
    assert last.point.is_meta
    density = PathDensity(model.solver, model.steps(), generator)
    density.steps = empty.steps()[: len(model.steps())]
    for proposal in density.proposals:
        tensors = {name: part for name, part in vars(proposal).items() if torch.is_tensor(part)}
        vars(proposal).update({name: part.to("meta") for name, part in tensors.items()})
    assert density.log_prob(x, 4).shape == (10,)


def test_kept_proposals_change_no_result_and_follow_the_weights(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model.ckpt")
    model, x, fits = rl.load(tmp_path, "cpu"), model.sample(5, seed=0), []
    fit = PathDensity._fit_proposals
    monkeypatch.setattr(PathDensity, "_fit_proposals", lambda self: fits.append(fit(self)))
    first = model.log_prob(x, paths=4)
    model.log_prob(x[:2], paths=8)
    assert torch.equal(model.log_prob(x, paths=4), first)
    assert len(fits) == 1
    model.sde.drift_network.output.bias.data += 0.1
    model.log_prob(x, paths=4)
    model.quick(3).log_prob(x, paths=4)
    assert len(fits) == 3

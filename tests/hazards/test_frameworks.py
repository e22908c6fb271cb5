"""PyTorch and JAX are too large for the usual test run, which skips these."""

from importlib.util import find_spec

import pytest

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
needs_jax = pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")


@needs_torch
def test_torchs_settings_and_global_generator(backend, script):
    source = """
        import time, torch, parloop
        torch.set_default_dtype(torch.float64)
        torch.manual_seed(1)
        def body():
            time.sleep(0.05)
            return torch.rand(1, requires_grad=True) * 2
        with torch.no_grad():
            found = parloop.times(8).chunksize(1).dopar(body)
        print(len({x.item() for x in found}), {(x.dtype, x.requires_grad) for x in found})
    """
    assert script(source, backend=backend) == "8 {(torch.float64, False)}"


@needs_torch
def test_a_checkpoint_counts_a_tensor_by_its_contents(script):
    source = """
        import torch, parloop
        weights = torch.nn.Parameter(torch.ones(3) * {})
        try:
            parloop.times(1).checkpoint("state").do(lambda: print("ran", len(weights)))
        except parloop.CheckpointError:
            print("changed")
    """
    assert [script(source.format(factor)) for factor in (1, 1, 2)] == ["ran 3", "", "changed"]


@needs_jax
def test_jaxs_configuration(script):
    source = """
        import jax, parloop
        for is_wide in False, True:
            jax.config.update("jax_enable_x64", is_wide)
            third = jax.numpy.ones(1) / 3
            assert parloop.foreach([1, 2]).dopar(lambda x: third * x) == [third, 2 * third]
    """
    script(source)


@needs_torch
def test_torchs_own_generators(backend, script):
    source = """
        import time, torch, parloop
        def simulate(way):
            generator = torch.Generator().manual_seed(1)
            def body(seeded):
                time.sleep(0.01)
                return torch.rand(1, generator=generator).item(), torch.rand(1).item()
            return way(parloop.times(8).chunksize(1).setup(seeded=lambda: torch.manual_seed(2)), body)
        found = simulate(parloop.Loop.dopar)
        print(len({x for pair in found for x in pair}), found == simulate(parloop.Loop.do))
    """
    assert script(source, backend=backend) == "16 True"

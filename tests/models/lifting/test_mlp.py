from meshgraph.models import ResidualMLP


def test_the_baseline_has_the_papers_size():
    size = sum(parameter.numel() for parameter in ResidualMLP("h36m16").parameters())
    assert round(size, -4) == 4_290_000

from benchmarks import kernels


def test_the_benchmark_races_every_kernel(capsys, monkeypatch):
    monkeypatch.setattr(kernels, "SEQUENCE_STEPS", 8)
    kernels.main(edges=2000, dim=8, rounds=1)
    raced = {line.split()[0].rstrip(",") for line in capsys.readouterr().out.splitlines() if "speed-up" in line}
    assert raced == {"partial_sum", "row_pairs", "info_nce", "full_softmax"}

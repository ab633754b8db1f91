from pipefit.steps.grant import cuda_environment


def test_pips_cuda_libraries_come_before_the_users_own_path(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [str(tmp_path)])
    monkeypatch.setenv("LD_LIBRARY_PATH", "/driver")
    assert cuda_environment() == {}
    (tmp_path / "nvidia/cusolver/lib").mkdir(parents=True)
    assert cuda_environment() == {"LD_LIBRARY_PATH": f"{tmp_path}/nvidia/cusolver/lib:/driver"}

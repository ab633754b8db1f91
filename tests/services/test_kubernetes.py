"""The control plane that the other tests rely on gives each of its verdicts, and `LiveCluster` reads its refusals."""

import pytest

from pipefit.cluster.collect import LiveCluster, Unavailable
from pipefit.errors import UserError
from tests.services.kubernetes import pod, write_kubeconfig

pytestmark = pytest.mark.services


def test_a_pod_is_bound_left_pending_or_refused(cluster):
    cluster.add_node("small", memory="2Gi")

    assert cluster.submit(pod("fits", {"memory": "2Gi"}), keep=True).node == "small"
    assert "Insufficient memory" in cluster.submit(pod("second", {"memory": "1Mi"})).message
    assert cluster.submit(pod("invalid", {"memory": "2Gi"}, {"memory": "1Gi"})).status == "refused"


def test_a_refused_login_and_a_missing_object_are_told_apart(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    with pytest.raises(Unavailable, match="Not Found") as missing:
        LiveCluster().get("/api/v1/nodes/absent")
    assert missing.value.code == 404

    write_kubeconfig(tmp_path / "expired", cluster.url, "expired", cluster.certificate)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "expired"))
    with pytest.raises(UserError, match="The login was refused"):
        LiveCluster().get("/api/v1/nodes")

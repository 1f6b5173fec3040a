import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import PASS

from adv_policies import UserError, load_policy
from adv_policies.policies.zoo import ZooFile

ABC = ZooFile("game/weights.pkl", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the folder `served` on this machine, as the source of downloads. Yields the paths asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    Path("served/game").mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        monkeypatch.delenv("ADV_POLICIES_ZOO")
        monkeypatch.setenv("ADV_POLICIES_ZOO_URL", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
        yield asked
        http.shutdown()


def test_a_file_is_downloaded_once_and_again_if_its_copy_is_damaged(server):
    Path("served", ABC.name).write_bytes(b"abc")
    assert ABC.read() == ABC.read() == b"abc"
    assert server == ["/game/weights.pkl"]
    ABC.path.write_bytes(b"a")
    assert ABC.read() == b"abc"
    assert len(server) == 2


def test_a_download_with_the_wrong_checksum_is_not_kept(server):
    Path("served", ABC.name).write_bytes(b"ab")
    with pytest.raises(UserError, match="SHA256"):
        ABC.read()
    assert not list(ABC.path.parent.iterdir())


def test_a_failed_download_is_one_message(server, cli, monkeypatch):
    monkeypatch.setenv("ADV_POLICIES_ZOO_URL", os.environ["ADV_POLICIES_ZOO_URL"].replace("//", "//me:secret@"))
    status, _, errors = cli(f"score with game={PASS} victim=bansal/1")
    assert (status, errors.count("adv-policies:")) == (2, 1)
    assert "404" in errors
    assert "secret" not in errors
    assert "ADV_POLICIES_ZOO" in errors


def test_a_bansal_policy_is_downloaded_on_first_use(zoo, server):
    shutil.copytree(zoo / PASS, Path("served", PASS))
    assert load_policy("bansal/1", PASS, "runner").action_space.shape == (17,)
    assert server == [f"/{PASS}/agent2_parameters-v1.pkl"]

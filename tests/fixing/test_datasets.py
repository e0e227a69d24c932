import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from scipy import io, sparse

from fwba_jax.datasets import DATASETS, File, MissingData, load, locate
from sims._data import DataFlags
from sims._data.tables import load_adult

CONTENT = b"some data " * 100
CHECKSUMS = [
    f"sha256:{hashlib.sha256(CONTENT).hexdigest()}",
    f"git-blob:{hashlib.sha1(b'blob 1000' + bytes(1) + CONTENT).hexdigest()}",
]
X, Y = np.arange(12.0).reshape(4, 3), np.array([5, 5, 5, 9])


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(404 if self.path == "/absent" else 200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(
                {"/corrupt": CONTENT[::-1], "/interrupted": CONTENT[:9]}.get(self.path, CONTENT)
            )

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("checksum", CHECKSUMS)
def test_downloads_only_when_asked_and_only_once(server, tmp_path, checksum):
    file = File("set/file.bin", f"{server.url}/good", checksum)
    with pytest.raises(MissingData, match="--download"):
        locate(file, tmp_path, download=False)
    assert server.requests == 0
    assert [locate(file, tmp_path, download=True).read_bytes() for _ in range(2)] == [CONTENT] * 2
    assert server.requests == 1
    (tmp_path / "ordinary").touch()
    assert (tmp_path / file.path).stat().st_mode == (tmp_path / "ordinary").stat().st_mode


@pytest.mark.parametrize("checksum", CHECKSUMS)
@pytest.mark.parametrize("fault", ["corrupt", "interrupted", "absent"])
def test_a_bad_download_leaves_the_folder_as_it_was(server, tmp_path, checksum, fault):
    (tmp_path / "file.bin").write_bytes(b"mine")
    with pytest.raises(MissingData, match=f"/{fault} failed"):
        locate(File("file.bin", f"{server.url}/{fault}", checksum), tmp_path, download=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


@pytest.mark.parametrize(
    ("name", "shape", "larger"),
    [
        ("arcene", (200, 10000), 112),
        ("colon", (62, 2000), 40),
        ("micromass", (571, 1300), 394),
        ("PCMAC", (1943, 3289), 982),
        ("prostate", (102, 5966), 52),
    ],
)
def test_the_real_sets(data_dir, caplog, name, shape, larger):
    data = load(name, data_dir=data_dir)
    assert (data.X.shape, data.y.sum()) == (shape, larger)
    assert (None if data.groups is None else len(set(data.groups))) == (
        213 if name == "micromass" else None
    )
    assert "checksum" not in caplog.text


def test_adult(data_dir):
    train, test = load_adult(DataFlags(data_dir=data_dir))
    assert (len(train), train.income.sum(), len(test), test.income.sum()) == (
        32561,
        7841,
        16281,
        3846,
    )


@pytest.mark.parametrize("name", ["glioma", "smokers"])
def test_the_sets_not_at_hand_load_from_files_of_their_layout(tmp_path, caplog, name):
    path = tmp_path / DATASETS[name].files[0].path
    path.parent.mkdir()
    io.savemat(path, {"X": X, "Y": np.array([[1], [2], [2], [2]], np.uint8)})
    assert load(name, data_dir=tmp_path).y.tolist() == [False, True, True, True]
    assert "checksum differs" in caplog.text


def csr_parts(prefix):
    matrix = sparse.csr_array(X)
    return {prefix + part: getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("a.npz", {"X": X, "Y": Y}),
        ("a.npz", {"x": X.astype(np.uint8), "y": np.array(list("aaab"))[:, None]}),
        ("a.npz", csr_parts("X_") | {"Y": Y}),
        ("a.npz", csr_parts("") | {"Y": Y, "format": b"csr"}),
        ("a.MAT", {"X": sparse.csc_array(X), "Y": Y}),
        ("a.mat", {"X": X, "Y": np.array(["well", "well", "well", "ill"], object)}),
    ],
)
def test_a_users_own_file(tmp_path, name, arrays):
    path = tmp_path / name
    np.savez(path, **arrays) if name.endswith("npz") else io.savemat(path, arrays, appendmat=False)
    data = load(path)
    np.testing.assert_array_equal(sparse.csr_array(data.X).toarray(), X)
    assert data.y.tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"features": X, "Y": Y}, r"no array called X. It holds features \(shape \(4, 3\)"),
        ({"X": X.T, "Y": Y}, "a row for each label"),
        ({"X": X, "Y": np.arange(4)}, "it has 4"),
        ({"X": X * np.nan, "Y": Y}, "missing or infinite"),
        ({"X": X, "Y": Y.astype(object)}, "never loaded"),
        (csr_parts("X_") | {"X_indices": np.full(11, 99), "Y": Y}, "cannot be read"),
    ],
)
def test_a_wrong_file_says_what_it_holds(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"not data")
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        load(tmp_path / name)


def test_fashion_and_sms(data_dir, caplog):
    usual, turned = (
        load(f"Fashion-MNIST{pair}", data_dir=data_dir) for pair in ("", ":Ankle boot, 5")
    )
    assert (usual.X.shape, usual.X.max(), usual.y.sum()) == ((2000, 784), 1, 1000)
    np.testing.assert_array_equal(turned.y, ~usual.y)
    sms = load("sms-spam", data_dir=data_dir)
    assert (sms.X.shape[0], sms.y.sum(), len(set(sms.groups)) < 5300) == (5574, 747, True)
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fashion-mnist:shirt", "two different classes"),
        ("fashion-mnist:6,shirt", "two different classes"),
        ("fashion-mnist:shirt,cot", "Did you mean 'coat'"),
        ("fashion-mnist", "not an IDX file"),
        ("sms-spam", "each line must be ham or spam"),
    ],
)
def test_faults_in_fashion_and_sms(tmp_path, name, message):
    for file in (*DATASETS["fashion-mnist"].files, *DATASETS["sms-spam"].files):
        content = b"ham\thello there\r\n\r\nspam,buy now"
        (tmp_path / file.path).parent.mkdir(exist_ok=True)
        (tmp_path / file.path).write_bytes(
            gzip.compress(content) if ".gz" in file.path else content
        )
    with pytest.raises(ValueError, match=message):
        load(name, data_dir=tmp_path)

import io
import tarfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from sims._data import DataFlags
from sims._data.images import load_celeba, load_images
from sims.deep_experts import DeepExperts
from tests.helpers import refusal, run

BATCHES = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]


def write_archive(path, names=BATCHES):
    """Each batch has two images, whose red, green and blue planes are 10, 20 and 30."""
    record = bytes([10] * 1024 + [20] * 1024 + [30] * 1024)
    with tarfile.open(path, "w:gz") as archive:
        for name in names:
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = 2 * 3073
            archive.addfile(member, io.BytesIO(b"\2" + record + b"\6" + record))


def write_celeba(folder, count):
    """A folder of CelebA's layout, in which the smiling pictures are the bright ones."""
    (folder / "img_align_celeba").mkdir(parents=True)
    lines = [str(count), "Male Smiling "]
    for number in range(1, count + 1):
        name, smiling = f"{number:06}.jpg", number % 2
        Image.new("RGB", (178, 218), (50 + 150 * smiling,) * 3).save(
            folder / "img_align_celeba" / name
        )
        lines.append(f"{name} -1 {2 * smiling - 1:2}")
    (folder / "list_attr_celeba.txt").write_text("\n".join(lines) + "\n")
    return folder / "list_attr_celeba.txt"


def test_the_binary_archive(tmp_path):
    write_archive(tmp_path / "cifar.tar.gz")
    data = load_images(str(tmp_path / "cifar.tar.gz"), DataFlags())
    assert (data.x_train.shape, data.x_test.shape) == ((10, 32, 32, 3), (2, 32, 32, 3))
    assert (data.x_train == [10, 20, 30]).all()
    assert [data.classes[label] for label in data.y_test] == ["bird", "frog"]


def test_a_bad_archive_is_named(tmp_path):
    path = tmp_path / "cifar.tar.gz"
    with pytest.raises(ValueError, match=r"no file .*cifar\.tar\.gz"):
        load_images(str(path), DataFlags())
    write_archive(path, ["data_batch_1"])
    with pytest.raises(ValueError, match="holds pickles"):
        load_images(str(path), DataFlags())
    write_archive(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"cifar\.tar\.gz cannot be read"):
        load_images(str(path), DataFlags())


def test_the_jpeg_subset_says_that_it_is_one(data_dir):
    data = load_images("cifar10-jpeg", DataFlags(data_dir=data_dir))
    assert "JPEG" in data.source
    assert np.sum(data.y_test == data.classes.index("frog")) == 1000


def test_celeba(tmp_path):
    write_celeba(tmp_path, 20)
    data = load_celeba(tmp_path, "smiling", most_rows=15)
    assert (data.source, data.x_train.shape, len(data.x_test)) == (
        "CelebA (Smiling)",
        (15, 32, 32, 3),
        2,
    )
    np.testing.assert_array_equal(data.x_train.mean(axis=(1, 2, 3)) > 128, data.y_train)


def test_deep_experts_takes_a_celeba_folder(tmp_path, capsys):
    write_celeba(tmp_path, 20)
    assert "--attribute" in refusal(capsys, run, DeepExperts, f"--data {tmp_path}", tmp_path / "o")
    experiment = DeepExperts(data=str(tmp_path), attribute="Smiling").resolved()
    cells = experiment.annotate(pd.DataFrame(experiment.points()), None)
    assert (cells.data[0], cells.reported_bias[0]) == ("CelebA (Smiling)", 0.077)
    flags = f"--data {tmp_path} --attribute Smiling --classes a b"
    assert "no --classes" in refusal(capsys, run, DeepExperts, flags, tmp_path / "o")


@pytest.mark.slow
def test_a_network_learns_from_a_celeba_folder(tmp_path):
    write_celeba(tmp_path, 60)
    flags = f"--data {tmp_path} --attribute Smiling --seeds 1 --layer dense"
    assert run(DeepExperts, flags, tmp_path / "out").accuracy[0] == 1


def test_faults_in_celeba_are_named(tmp_path):
    listing, image = write_celeba(tmp_path, 20), tmp_path / "img_align_celeba" / "000003.jpg"
    with pytest.raises(ValueError, match="Did you mean 'Smiling'"):
        load_celeba(tmp_path, "Smilng", 20)
    image.write_bytes(image.read_bytes()[:700])
    with pytest.raises(ValueError, match=r"000003\.jpg cannot be read"):
        load_celeba(tmp_path, "Smiling", 20)
    image.unlink()
    with pytest.raises(ValueError, match=r"no file .*000003\.jpg"):
        load_celeba(tmp_path, "Smiling", 20)
    whole = listing.read_text()
    for damaged in (whole.rpartition("000020")[0], whole[:-4], whole.replace("-1", "0")):
        listing.write_text(damaged)
        with pytest.raises(ValueError, match="should list 20 images"):
            load_celeba(tmp_path, "Smiling", 20)
    listing.write_text("")
    with pytest.raises(ValueError, match=r"list_attr_celeba\.txt cannot be read"):
        load_celeba(tmp_path, "Smiling", 20)

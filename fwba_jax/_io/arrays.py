"""Named arrays from `.npz`, `.npy`, `.mat` and `.safetensors` files."""

import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
from scipy import io, sparse

from fwba_jax._inputs.checks import Mistake, look_up
from fwba_jax._io import files

_MAT_COMPRESSED = 15
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")


class Quantized(NamedTuple):
    """Stands in for a tensor of 8-bit or smaller floats, which cannot be used without its scale."""

    shape: tuple[int, ...]
    dtype: str


def read_arrays(path: Path) -> dict[str, Any]:
    """Every array in the file, by name. Sparse matrices come back as CSR."""
    readers: dict[str, Any] = {
        ".npz": _read_npz,
        ".npy": lambda path: {path.stem: np.load(path, allow_pickle=False)},
        ".mat": _read_mat,
        ".safetensors": _read_safetensors,
    }
    reader = look_up("reader for the file type", path.suffix.lower(), readers)
    with files.reading(path):
        return reader(path)


def array_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Read the shape of each dense array in an .npz or .mat file, from the headers alone."""
    with files.reading(path):
        if path.suffix.lower() == ".mat":
            _check_mat(path)
            return {name: shape for name, shape, kind in io.whosmat(path) if kind != "sparse"}
        shapes, npy = {}, np.lib.format
        with zipfile.ZipFile(path) as archive:
            for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
                with archive.open(name) as file:
                    is_old = npy.read_magic(file) == (1, 0)
                    read = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
                    shapes[name.removesuffix(".npy")] = read(file)[0]
        return shapes


def find(arrays: dict[str, Any], name: str, path: Path | str) -> Any:
    """The array called `name`, in any letter case."""
    matches = [name] if name in arrays else [key for key in arrays if key.lower() == name.lower()]
    if not matches:
        raise Mistake(f"{path} has no array called {name}. It holds {contents(arrays)}.")
    if isinstance(array := arrays[matches[0]], Quantized):
        raise Mistake(f"{name} in {path} is quantized, as {array.dtype}. Save it as float32.")
    return array


def contents(arrays: dict[str, Any]) -> str:
    """Each array's name, shape and type, for an error message."""
    described = [f"{name} (shape {array.shape}, {array.dtype})" for name, array in arrays.items()]
    return ", ".join(described) or "nothing"


def as_vector(array: Any) -> np.ndarray | None:
    """The array flattened, if it is a single row or column; otherwise None."""
    if array.ndim == 0 or max(array.shape) != np.prod(array.shape):
        return None
    return (array.toarray() if sparse.issparse(array) else array).ravel()


def feature_matrix(arrays: dict[str, Any], rows: int, path: Path) -> Any:
    """The array called X, checked to be a numeric matrix with this many rows."""
    X = find(arrays, "X", path)
    if X.ndim != 2 or X.shape[0] != rows or X.dtype.kind not in "biuf":
        raise Mistake(
            f"X must be a numeric matrix with a row for each label, {rows:,} in all. "
            f"{path} holds {contents(arrays)}."
        )
    return X


def _read_npz(path: Path) -> dict[str, Any]:
    files.check_zip(path, files.MAX_ARRAY_BYTES)
    with np.load(path, allow_pickle=False) as archive:
        arrays = {}
        for name in archive.files:
            try:
                arrays[name] = archive[name]
            except ValueError as error:
                raise Mistake(
                    f"{name} is damaged or holds pickled objects, which are never loaded. Save "
                    "text with .astype(str), and a sparse matrix as its CSR parts: X_data, "
                    "X_indices, X_indptr and X_shape."
                ) from error
    for prefix in [name.removesuffix("indptr") for name in arrays if name.endswith("indptr")]:
        if all(prefix + part in arrays for part in _SPARSE_PARTS):
            *parts, shape = (arrays.pop(prefix + part) for part in _SPARSE_PARTS)
            arrays.pop(prefix + "_is_array", None)
            by_column = np.asarray(arrays.pop(prefix + "format", "csr")).astype(str) == "csc"
            layout = sparse.csc_array if by_column else sparse.csr_array
            arrays[prefix.rstrip("_") or "X"] = _validated_csr(
                layout(tuple(parts), shape=tuple(shape))
            )
    return arrays


def _read_safetensors(path: Path) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    with safetensors.safe_open(path, framework="np") as file:
        for name in file.keys():  # noqa: SIM118  (it is no dict)
            header = file.get_slice(name)
            stub = Quantized(tuple(header.get_shape()), header.get_dtype())
            arrays[name] = stub if stub.dtype[:2] in ("F4", "F6", "F8") else file.get_tensor(name)
    return arrays


def _check_mat(path: Path) -> None:
    """Refuse a .mat file that is in the v7.3 (HDF5) format, or would unpack past the size limit.

    SciPy gives no size for a sparse matrix or a cell array without unpacking it. So we add up the
    lengths in the variables' tags, which for a compressed one are its first bytes.
    """
    if (version := io.matlab.matfile_version(path)[0]) == 2:
        raise Mistake("it is in MATLAB's v7.3 format; save it again with the option -v7.")
    with path.open("rb") as file:
        tag, size = struct.Struct("<II" if file.read(128).endswith(b"IM") else ">II"), 0
        while version == 1 and len(head := file.read(tag.size)) == tag.size:
            kind, length = tag.unpack(head)
            end = file.tell() + length
            if kind == _MAT_COMPRESSED:
                length = tag.unpack(zlib.decompressobj().decompress(file.read(1024), tag.size))[1]
            files.check_bytes(size := size + length, files.MAX_ARRAY_BYTES)
            file.seek(end)


def _read_mat(path: Path) -> dict[str, Any]:
    _check_mat(path)
    arrays = {}
    for name, array in io.loadmat(path, spmatrix=False).items():
        if sparse.issparse(array):
            arrays[name] = _validated_csr(array.tocsc())
        elif not name.startswith("__"):
            # A cell array of labels holds each one as an array of its own.
            if array.dtype == object and all(np.size(cell) <= 1 for cell in array.flat):
                array = np.array([str(cell.item()) if cell.size else "" for cell in array.flat])
            arrays[name] = array
    return arrays


def _validated_csr(matrix: Any) -> sparse.csr_array:
    matrix.check_format(full_check=True)  # SciPy's compiled code trusts the indices
    return sparse.csr_array(matrix)

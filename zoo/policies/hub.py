"""Fetches weights from the Hugging Face Hub, through its library and into that one's cache."""

import mimetypes
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from zoo.errors import ZooError, one_line, require_extra, suggest
from zoo.plugins.registry import registry
from zoo.storage.run_folder import BEST

if TYPE_CHECKING:
    from huggingface_hub import HfUri

SCHEME = "hf://"
MAX_NEIGHBOUR_BYTES = 2**25  # statistics are far smaller, and replay buffers far larger


def is_address(value: object) -> bool:
    return isinstance(value, str) and value.startswith(SCHEME)


def download_file(address: str) -> Path:
    """Return the local copy of the file at an hf:// address."""
    uri = _parse(address)
    with _explaining(address):
        return _download(uri, uri.path_in_repo)


def download(address: str, with_neighbours: bool = False) -> Path:
    """Return the local copy of the weights at the address of a file, a folder or a repository.

    An importer may look for other files around its own, which `with_neighbours` fetches too.
    """
    uri = _parse(address)
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with _explaining(address):
        files = _list_files(uri)
        name = _weights_among(files, uri)
        try:
            file = _download(uri, str(name))
        except RemoteEntryNotFoundError as error:
            raise ZooError(
                f"{address} is no file, and no folder with {BEST} or one model. "
                + suggest(uri.path_in_repo, map(str, files))
            ) from error
        if with_neighbours and registry().find("importer", name.suffix):
            for other, size in files.items():
                if size <= MAX_NEIGHBOUR_BYTES and _is_neighbour(other, name.parent):
                    _download(uri, str(other))
        return file


def _parse(address: str) -> "HfUri":
    require_extra("huggingface_hub", address, "hub")
    from huggingface_hub import errors, parse_hf_uri

    try:
        uri = parse_hf_uri(address)
    except errors.HfUriError as error:
        raise ZooError(f"{error} Write hf://OWNER/REPO, or hf://OWNER/REPO/FILE.") from error
    if uri.is_bucket:
        raise ZooError(f"{address} is in a bucket. Download the file, and give its path.")
    return uri


def _weights_among(files: Collection[PurePosixPath], uri: "HfUri") -> PurePosixPath:
    """Return the name of the file that `uri` stands for, which may not exist."""
    path = PurePosixPath(uri.path_in_repo)
    if path.name and not any(path in file.parents for file in files):
        return path
    models = [f for f in files if f.parent == path and registry().find("importer", f.suffix)]
    if path / BEST in files or not models:
        return path / BEST
    if len(models) > 1:
        addresses = [replace(uri, path_in_repo=str(each)).to_uri() for each in sorted(models)]
        raise ZooError(f"{uri.to_uri()} has several models. Name one: {', '.join(addresses)}.")
    return models[0]


def _is_neighbour(file: PurePosixPath, folder: PurePosixPath) -> bool:
    """Return True for a data file in `folder`, in a direct subfolder or in its parent."""
    kind = mimetypes.guess_type(file.name)[0] or ""
    is_near = folder in file.parents[:2] or file.parent == folder.parent
    return is_near and not kind.startswith(("image/", "text/", "video/"))


def _download(uri: "HfUri", name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(uri.id, name, repo_type=uri.type, revision=uri.revision))


def _list_files(uri: "HfUri") -> dict[PurePosixPath, int]:
    """Return the size of each file in the repository, or in its cached copy if that fails."""
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.hf_api import RepoFile

    try:
        tree = HfApi().list_repo_tree(
            uri.id, recursive=True, repo_type=uri.type, revision=uri.revision
        )
        return {PurePosixPath(each.path): each.size for each in tree if isinstance(each, RepoFile)}
    except Exception:  # this call knows which errors allow the cache, and raises the others
        cached = snapshot_download(
            uri.id, repo_type=uri.type, revision=uri.revision, allow_patterns=[]
        )
    files = filter(Path.is_file, Path(cached).rglob("*"))
    return {PurePosixPath(*file.relative_to(cached).parts): file.stat().st_size for file in files}


@contextmanager
def _explaining(address: str) -> Iterator[None]:
    """Turn the library's errors, which include those of its HTTP client, into a `ZooError`."""
    from huggingface_hub import constants, errors

    try:
        yield
    except ZooError:
        raise
    except Exception as error:
        match error:
            case errors.GatedRepoError():
                cause = "The repository is gated. Ask for access, and run `hf auth login`."
            case errors.RepositoryNotFoundError():
                cause = "There is no such repository. A private one needs `hf auth login`."
            case errors.RevisionNotFoundError():
                cause = "The repository has no such revision."
            case errors.RemoteEntryNotFoundError():
                cause = "The repository has no such file."
            case errors.LocalEntryNotFoundError() if constants.HF_HUB_OFFLINE:
                cause = "It is not in the cache, and HF_HUB_OFFLINE is set. Unset that."
            case errors.LocalEntryNotFoundError():
                reason = one_line(error.__cause__ or error)
                cause = f"It is not in the cache, and the Hub cannot be reached ({reason})."
            case _:
                cause = one_line(error)
        raise ZooError(f"Cannot get {address} from the Hugging Face Hub. {cause}") from error

"""Fetches weights from the Hugging Face Hub, through its library and into that one's cache."""

import re
from pathlib import Path

from zoo.errors import ZooError, one_line, require_extra
from zoo.storage.run_folder import BEST

SCHEME = "hf://"
ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?(?:/(?P<file>.*))?")


def download(address: str) -> Path:
    """Return the local copy of hf://OWNER/REPO[@REVISION][/FILE]."""
    if not (parts := ADDRESS.fullmatch(address)):
        raise ZooError(f"'{address}' names no repository. Write hf://OWNER/REPO.")
    require_extra("huggingface_hub", address, "hub")
    from huggingface_hub import hf_hub_download

    file = parts["file"] or BEST
    try:
        return Path(hf_hub_download(parts["repo"], file, revision=parts["revision"]))
    except Exception as error:  # the library raises those of its HTTP client too
        raise ZooError(
            f"Cannot get {file} from {parts['repo']} on the Hugging Face Hub ({one_line(error)}). "
            "Check the name and the connection. A private repository needs `hf auth login`."
        ) from error

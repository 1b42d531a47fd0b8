"""Files of the Hugging Face hub, through its client's cache."""

from pathlib import Path

from evalfleet.datasets.source import needs_extra
from evalfleet_ledger.errors import UsageError

PREFIX = "hf://"
_FORM = "Name one file, as in hf://datasets/OWNER/NAME/data/test.parquet; NAME@REVISION pins it."


def download(address: str) -> Path:
    """The file in the cache. For a pattern, the same pattern in the cache, whose files are fetched."""
    with needs_extra(address, "hf"):
        from huggingface_hub import errors, hf_hub_download, parse_hf_uri, snapshot_download

    try:
        uri = parse_hf_uri(address)
        if uri.type != "dataset" or not uri.path_in_repo:
            raise UsageError(f"{address} is not a file of a dataset. {_FORM}")
        path, revision = uri.path_in_repo, uri.revision
        if "*" in path:
            folder = snapshot_download(uri.id, repo_type="dataset", revision=revision, allow_patterns=path)
            return Path(folder, path)
        return Path(hf_hub_download(uri.id, path, repo_type="dataset", revision=revision))
    except errors.GatedRepoError:
        problem = "the dataset is gated. Accept its terms on the hub, and set HF_TOKEN."
    except errors.RepositoryNotFoundError:
        problem = "the hub has no such dataset. Check its name; for a private one, set HF_TOKEN."
    except errors.RevisionNotFoundError:
        problem = "the dataset has no such revision. Check what follows the @."
    except errors.RemoteEntryNotFoundError:
        problem = f"the dataset has no such file. {_FORM}"
    except errors.HfUriError as error:
        problem = f"{str(error).rstrip('.')}. {_FORM}"
    except UsageError:
        raise
    except Exception as error:  # The client passes on the errors of whichever transport it used.
        problem = (
            f"not in the cache, and the download failed ({type(error).__name__}). "
            "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE."
        )
    raise UsageError(f"{address}: {problem}")

"""Keeps loggers and uploads from their servers, where src/dry_run/guard/switches.h cannot.

The start-up hook has `apply` give a patch a module that has just been executed, so before
anyone can take a name from it, and whether or not PyTorch has been imported.
"""

from __future__ import annotations

import functools
import inspect
import io
import os
import sys
from collections.abc import Callable
from typing import Any

from tallyheap._dry_run import notes

_NO_COMMIT = "0" * 40
_HUB_COMMITS = ("create_commit", "upload_file", "upload_folder", "delete_file", "delete_folder")
_HUB_CHANGES = (
    *("add_", "batch_bucket_", "change_", "comment_", "copy_", "create_", "delete_", "duplicate_"),
    *("merge_", "move_", "pause_", "permanently_", "preupload_", "request_space_", "restart_"),
    *("run_job", "run_uv_job", "set_", "super_squash_", "update_", "upload_"),
)
_S3_READS = ("Get", "Head", "List", "Select", "CreateSession")


def _wrap(owner: Any, name: str, instead: Callable[..., Any]) -> None:
    """Calls of the function go to `instead`, which gets the function as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **named: Any) -> Any:
        return instead(original, *arguments, **named)

    setattr(owner, name, wrapper)


def _force(owner: Any, name: str, **forced: Any) -> None:
    """An argument that the script gives would win over the package's variable."""

    def call(original: Any, /, *arguments: Any, **named: Any) -> Any:
        signature = inspect.signature(original)
        bound = signature.bind(*arguments, **named)
        bound.arguments.update({key: forced[key] for key in forced.keys() & signature.parameters})
        return original(*bound.args, **bound.kwargs)

    _wrap(owner, name, call)


def patch_hub(hub: Any) -> None:
    def pretend(original: Any, api: Any, /, *arguments: Any, **named: Any) -> Any:
        notes.caveat("Uploads and other changes to the Hugging Face Hub were skipped.")
        repo = named.get("repo_id") or (arguments[0] if arguments else "")
        if original.__name__ not in ("create_repo", "create_commit") and "repo_id" not in named:
            repo = "repository"
        kind = named.get("repo_type") or "model"
        place = [api.endpoint, f"{kind}s" * (kind != "model"), "dry-run" * ("/" not in repo), repo]
        url = "/".join(filter(None, place))
        answer = None
        if original.__name__ == "create_repo":
            answer = hub.RepoUrl(url, endpoint=api.endpoint)
        elif original.__name__ in (*_HUB_COMMITS, "delete_files"):
            knows_endpoint = "_endpoint" in hub.CommitInfo.__dataclass_fields__
            more = {"_endpoint": api.endpoint} if knows_endpoint else {}
            answer = hub.CommitInfo(f"{url}/commit/{_NO_COMMIT}", "", "", _NO_COMMIT, **more)
        return api.run_as_future(lambda: answer) if named.get("run_as_future") else answer

    for name in [name for name in vars(hub.HfApi) if name.startswith(_HUB_CHANGES)]:
        _wrap(hub.HfApi, name, pretend)
        if hasattr(hub, name):
            setattr(hub, name, getattr(hub.api, name))


def patch_hub_cards(cards: Any) -> None:
    """push_to_hub reads the card of the repository that it believes it has made."""

    def download(original: Any, /, *arguments: Any, **named: Any) -> Any:
        errors = sys.modules["huggingface_hub.errors"]
        try:
            return original(*arguments, **named)
        except errors.RepositoryNotFoundError as error:
            raise errors.EntryNotFoundError(str(error)) from error

    _wrap(cards, "hf_hub_download", download)


def _keep_mlflow_local(module: Any, *names: str) -> None:
    def localize(original: Any, /, *arguments: Any, **named: Any) -> Any:
        uri = original(*arguments, **named)
        if not uri or uri.startswith(("/", ".", "file:", "sqlite:")):
            return uri
        if ":" not in uri and not uri.startswith("databricks"):
            return uri
        notes.caveat("MLflow was given an empty store in place of its server.")
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        for of_the_server in "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID":
            os.environ.pop(of_the_server, None)
        return f"file://{notes.FOLDER}/mlruns"

    for name in names:
        _wrap(module, name, localize)


def patch_trackio(trackio: Any) -> None:
    places = ("space_id", "server_url", "dataset_id", "bucket_id", "webhook_url")
    for place in places:
        os.environ.pop(f"TRACKIO_{place.upper()}", None)
    _force(trackio, "init", **dict.fromkeys(places))


def patch_aim(module: Any) -> None:
    """A server's address then names a folder, in the program's own view."""
    module.Repo.is_remote_path = staticmethod(lambda path: False)


def _skipped_on_s3(client: Any, operation: str) -> dict[str, Any] | None:
    if client.meta.service_model.service_name != "s3" or operation.startswith(_S3_READS):
        return None
    notes.caveat("Writes to S3 and deletions there were skipped.")
    tag = {"ETag": '"0"'}
    status = {"HTTPStatusCode": 200, "HTTPHeaders": {}}
    return {**tag, "UploadId": "0", "CopyPartResult": tag, "ResponseMetadata": status}


def patch_boto(module: Any) -> None:
    def call(original: Any, client: Any, operation_name: str, api_params: Any) -> Any:
        skipped = _skipped_on_s3(client, operation_name)
        return skipped or original(client, operation_name, api_params)

    _wrap(module.BaseClient, "_make_api_call", call)


def patch_aioboto(module: Any) -> None:
    async def call(original: Any, client: Any, operation_name: str, api_params: Any) -> Any:
        skipped = _skipped_on_s3(client, operation_name)
        return skipped or await original(client, operation_name, api_params)

    _wrap(module.AioBaseClient, "_make_api_call", call)


def patch_requests(adapters: Any) -> None:
    """A POST may only ask, so it passes unless it is an upload to Google's object store."""

    def send(original: Any, adapter: Any, request: Any, *arguments: Any, **named: Any) -> Any:
        is_upload = request.method == "POST" and "/upload/storage/" in request.path_url
        if request.method not in ("PUT", "PATCH", "DELETE") and not is_upload:
            return original(adapter, request, *arguments, **named)
        notes.caveat(
            f"An HTTP {request.method} would have changed a server, and was answered with 403."
        )
        refusal = sys.modules["urllib3"].HTTPResponse(
            io.BytesIO(), status=403, reason="Dry Run", preload_content=False
        )
        return adapter.build_response(request, refusal)

    _wrap(adapters.HTTPAdapter, "send", send)


def patch_mlflow_tracking(module: Any) -> None:
    _keep_mlflow_local(module, "get_tracking_uri", "_resolve_tracking_uri")


def patch_mlflow_registry(module: Any) -> None:
    _keep_mlflow_local(module, "_resolve_registry_uri")


def patch_neptune(module: Any) -> None:
    _force(module.Run, "__init__", mode="offline")


def patch_init(module: Any) -> None:
    _force(module, "init", mode="disabled")


def apply(patch: str, module: str) -> None:
    try:
        globals()[patch](sys.modules[module])
    except Exception as error:
        notes.stop(f"this version of {module} cannot be kept from changing its server: {error}")

"""The parts of the Open Inference protocol (KServe v2, with Triton's sequence extension) that gRPC and REST share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from matchfit import __version__
from matchfit.errors import RequestError
from matchfit.policy.signature import DYNAMIC, Signature, Spec, Tensors
from matchfit.rpc.codec import DTYPES

if TYPE_CHECKING:
    from matchfit.serving.context import ServerContext

PLATFORM, VERSION = "onnxruntime_onnx", "1"
NUMPY_DTYPES = {datatype: dtype for dtype, datatype in DTYPES.items()}
SERVER_METADATA: dict[str, Any] = {
    "name": "matchfit",
    "version": __version__,
    "extensions": ["sequence", "sequence(string_id)", "model_configuration", "binary_tensor_data"],
}


class InferRequest(NamedTuple):
    model: str
    version: str
    inputs: Tensors
    output_names: Sequence[str]  # Empty for all outputs.
    sequence_id: int | str = 0
    sequence_start: bool = False
    sequence_end: bool = False
    sequence_step: int | None = None  # The step's index in its sequence, which makes a retry safe.
    as_text: bool = False  # Whether the reply will be JSON.


async def get_signature(context: "ServerContext", name: str, version: str) -> Signature:
    validate_version(version)
    return await context.engine.get_signature(name)


async def get_model_metadata(context: "ServerContext", name: str, version: str) -> dict[str, Any]:
    def describe_specs(specs: Sequence[Spec]) -> list[dict[str, Any]]:
        return [{"name": spec.name, "datatype": DTYPES[spec.dtype], "shape": [DYNAMIC, *spec.shape]} for spec in specs]

    signature = await get_signature(context, name, version)
    metadata = {"name": name, "versions": [VERSION], "platform": PLATFORM}
    return metadata | {"inputs": describe_specs(signature.inputs), "outputs": describe_specs(signature.outputs)}


async def get_model_config(context: "ServerContext", name: str, version: str) -> dict[str, Any]:
    def describe_specs(specs: Sequence[Spec]) -> list[dict[str, Any]]:
        return [{"name": spec.name, "data_type": f"TYPE_{DTYPES[spec.dtype]}", "dims": spec.shape} for spec in specs]

    signature, limits = await get_signature(context, name, version), context.limits
    config: dict[str, Any] = {"name": name, "platform": PLATFORM, "max_batch_size": limits.max_queued_rows}
    config |= {"input": describe_specs(signature.inputs), "output": describe_specs(signature.outputs)}
    if signature.state:
        config["sequence_batching"] = {"max_sequence_idle_microseconds": int(limits.idle_timeout_seconds * 1e6)}
    return config


def make_output_parameter_error() -> RequestError:
    return RequestError("INVALID_ARGUMENT", "outputs do not support classification or shared memory")


def validate_version(version: str) -> None:
    if version not in ("", VERSION):
        raise RequestError("NOT_FOUND", f"every model has only version {VERSION}, got {version[:40]!r}")


def validate_output_names(request: InferRequest, signature: Signature) -> None:
    if request.output_names and not set(request.output_names) <= set(names := [s.name for s in signature.outputs]):
        raise RequestError("INVALID_ARGUMENT", f"the outputs are {names}, got {str(request.output_names)[:200]}")

"""ONNX Runtime sessions."""

from collections.abc import Mapping
from pathlib import Path
from time import perf_counter

import onnxruntime
from onnxruntime import InferenceSession

from studio.formats.onnx.values import Array
from studio.model.errors import InputError, listing
from studio.workflow.measuring.options import PROVIDERS, MeasureOptions

_LEVELS = {
    "none": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_FATAL_ONLY = 4
"""Errors come as exceptions too."""


def provider_of(options: MeasureOptions) -> str:
    """The runtime would fall back on the CPU without a word."""
    present = [name for name, spelled in PROVIDERS.items() if _full(spelled) in onnxruntime.get_available_providers()]
    if options.provider not in present:
        raise InputError(f"this build of onnxruntime has no provider '{options.provider}'; it has {listing(present)}.")
    return _full(PROVIDERS[options.provider])


def _full(provider: str) -> str:
    return f"{provider}ExecutionProvider"


def describe(options: MeasureOptions) -> str:
    return (
        f"ONNX Runtime {onnxruntime.__version__}, provider {options.provider}, threads {options.threads}, "
        f"optimization {options.optimization}"
    )


def open_session(
    model: Path | bytes, options: MeasureOptions, profile_in: Path | None = None, save_as: Path | None = None
) -> InferenceSession:
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    settings.intra_op_num_threads = options.threads
    settings.graph_optimization_level = _LEVELS[options.optimization]
    if profile_in:
        settings.enable_profiling = True
        settings.profile_file_prefix = str(profile_in / "profile")
    if save_as:
        settings.optimized_model_filepath = str(save_as)
        # With its weights inside, the file could not exceed 2 GB.
        settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimised.data")
    provider = provider_of(options)
    session = InferenceSession(model, settings, [provider], enable_fallback=False)
    if provider not in session.get_providers():
        raise InputError(f"the provider '{options.provider}' did not start; are its device and libraries there?")
    return session


def timed_run_us(session: InferenceSession, feeds: Mapping[str, Array]) -> float:
    started = perf_counter()
    session.run(None, feeds)
    return (perf_counter() - started) * 1e6

"""Restoring the process-wide state that training modifies."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from threadpoolctl import threadpool_limits

with warnings.catch_warnings(action="ignore"):  # warns in a notebook without ipywidgets
    from huggingface_hub.utils.tqdm import disable_progress_bars


@contextmanager
def preserve_process_state(*, is_tuning: bool, is_quiet: bool) -> Iterator[None]:
    """Restore the random states, thread counts and, if `is_tuning`, Optuna's verbosity on exit.

    Inside the context, gradients are enabled, and `is_quiet` hides Hugging Face's download bars.
    """
    # Reading a GPU's generator would initialize CUDA. Before that, there is no state to save.
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices))
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.enter_context(threadpool_limits(None))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        if is_tuning:
            import optuna

            stack.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        if is_quiet:
            stack.enter_context(disable_progress_bars())
        stack.enter_context(torch.enable_grad())  # the caller may have disabled gradients
        yield

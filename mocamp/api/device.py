"""The device that a model decodes on."""

import torch

from mocamp.errors import InputError, first_line


def choose_device(name: str | None) -> torch.device:
    """Check the named device, or choose a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"the device {name} cannot be used ({first_line(error)}); try cpu") from None
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"the device {name} is not supported; choose cpu or cuda")
    return device

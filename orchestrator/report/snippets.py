"""An axis value as a line to paste into a program or a shell."""

import shlex

from ..model.axes import BUNDLED, DEFAULT, INHERITED, UNSET, family
from ..spec.values import is_path

_SWITCHES = {
    "tf32": "torch.backends.cuda.matmul.allow_tf32 = {}",
    "cudnn_tf32": "torch.backends.cudnn.allow_tf32 = {}",
    "cudnn_benchmark": "torch.backends.cudnn.benchmark = {}",
    "cudnn_enabled": "torch.backends.cudnn.enabled = {}",
    "mkldnn": "torch.backends.mkldnn.enabled = {}",
    "deterministic": "torch.use_deterministic_algorithms({})",
}
_BACK_ENDS = {"flash": "flash", "efficient": "mem_efficient", "math": "math", "cudnn": "cudnn"}


def setting_line(name: str, value: str) -> str:
    if name == "threads":
        return f"torch.set_num_threads({int(value)})"
    if name == "sdpa":
        return (
            f"for name in {tuple(_BACK_ENDS.values())}: "
            'getattr(torch.backends.cuda, f"enable_{name}_sdp", bool)'
            f"(name == {_BACK_ENDS[value]!r})"
        ).replace("'", '"')
    return _SWITCHES[name].format(value == "on")


def line_for(axis: str, value: str, cuda: str | None) -> str | None:
    kind, name = family(axis), axis.partition(".")[2]
    if kind == "env" and value != INHERITED:
        return f"unset {name}" if value == UNSET else f"export {name}={shlex.quote(value)}"
    if name == "sdpa" and value != DEFAULT:
        back_end = "MATH" if value == "math" else f"{value.upper()}_ATTENTION"
        return f"with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.{back_end}): ..."
    if kind == "set" and value != DEFAULT:
        return setting_line(name, value)
    if axis == "cudnn" and cuda and value != BUNDLED and not is_path(value):
        exact = value if value.count(".") == 3 else f"{value}.*"
        return f"pip install --no-deps 'nvidia-cudnn-cu{cuda.partition('.')[0]}=={exact}'"
    return None

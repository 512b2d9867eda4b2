"""A recorded call as a short program on random data, with nothing of the user's in it."""

import itertools
import keyword
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...report.snippets import setting_line
from ...worker.results import RecordedCall, Tensor

_FUNCTIONAL, _METHOD = "torch.nn.functional.", "torch.Tensor."
_USUAL_NAMES = {
    r"linear|conv\w+": ("x", "weight", "bias"),
    r"scaled_dot_product_attention|multi_head_attention_forward": ("query", "key", "value"),
    r"embedding\w*": ("indices", "weight"),
    r"\w*(entropy|loss)\w*": ("x", "target"),
}
_LEAVES_THE_SAME = re.compile(r"__setitem__|copy_|fill_|zero_")  # however often it is called
_SEEDING = "torch.manual_seed(0)"
_SIZE, _FEWEST_SIZES = 987_653, 1000  # which stands for one that varies; and how many it takes

# A replay starts autograd's engine for each call, where a real step starts it once.
BARE_BACKWARD = """import torch

x, gradient = torch.ones(1, requires_grad=True), torch.ones(1)

def step():
    torch.autograd.grad(x.view(1), [x], gradient)
"""


def _values(tensor: Tensor, shape: Sequence[int]) -> str:
    data, size = tensor.data, ", ".join(map(str, shape)) or "()"
    device = [] if tensor.device == "cpu" else [f'device="{tensor.device}"']

    def made(function: str, *arguments: str, usual: str = "float32") -> str:
        dtype = [] if tensor.dtype == usual else [f"dtype=torch.{tensor.dtype}"]
        return f"torch.{function}({', '.join([*arguments, *dtype, *device])})"

    return {
        "normal": made("randn", size),
        "empty": made("empty", size),
        "subnormal": f"{made('rand', size)}.mul(torch.finfo(torch.{tensor.dtype}).tiny)",
        "probability": made("rand", size),
        "positive": f"{made('rand', size)}.add(1)",
        "whole": made("randint", f"{data.low}, {data.high + 1}, {tuple(shape)}", usual="int64"),
        "sorted": made("linspace", f"{data.low}, {data.high}, {size}"),
        "mask": f"{made('rand', size, usual='bool')}.lt({data.share})",
        "causal": f"{made('ones', size)}.tril()",
        "anticausal": f"{made('ones', size)}.triu(1)",
        "additive causal": made("full", str(tuple(shape)), 'float("-inf")') + ".triu(1)",
    }[data.kind]


def _laid_out(tensor: Tensor) -> str:
    shape, strides = tensor.shape, tensor.strides
    if tensor.is_contiguous:
        return _values(tensor, shape)
    if "causal" in tensor.data.kind or tensor.data.kind == "sorted":  # a value's place matters
        stored = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
        return f"{_values(tensor, stored)}.expand{shape}"
    if tensor.is_channels_last:
        return f"{_values(tensor, shape)}.to(memory_format=torch.channels_last)"
    order = sorted(range(len(shape)), key=lambda dimension: -strides[dimension])
    if tensor.is_laid_out_in(order):
        back = tuple(map(order.index, range(len(shape))))
        return f"{_values(tensor, [shape[d] for d in order])}.permute{back}"
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return f"{_values(tensor, [span])}.as_strided({shape}, {strides})"


def expression(tensor: Tensor | tuple[Tensor, ...], grad_enabled: bool) -> str:
    if not isinstance(tensor, Tensor):
        texts = itertools.groupby(expression(each, grad_enabled) for each in tensor)
        runs = [(text, len(list(same))) for text, same in texts]
        items = [f"*({text} for _ in range({n}))" if n > 1 else text for text, n in runs]
        return "[\n" + "".join(f"    {item},\n" for item in items) + "]"
    return _laid_out(tensor) + (
        ".requires_grad_()" if tensor.requires_grad and grad_enabled else ""
    )


def _variable_names(call: RecordedCall) -> list[str]:
    own = call.name.rpartition(".")[2]
    usual = next((n for rule, n in _USUAL_NAMES.items() if re.fullmatch(rule, own)), "xyz")
    matches = (re.fullmatch(r"(\w+)=\{(\d+)\}", argument) for argument in call.arguments)
    keywords = {match[2]: match[1] for match in matches if match}
    names: list[str] = []
    for place in range(len(call.tensors)):
        name = keywords.get(str(place)) or (usual[place] if place < len(usual) else "")
        is_free = name and name not in (*names, "step", "forward", "gradient")
        names.append(name if is_free and not keyword.iskeyword(name) else f"x{place}")
    return names


def call_text(call: RecordedCall, on_a_copy: bool = False) -> str:
    """As a user would write it."""
    names = _variable_names(call)
    if on_a_copy:
        is_list = not isinstance(call.tensors[0], Tensor)
        names[0] = f"[t.clone() for t in {names[0]}]" if is_list else f"{names[0]}.clone()"
    return written(call, names)


def written(call: RecordedCall, names: Sequence[str]) -> str:
    """With these names for its tensors."""
    texts = [argument.format(*names) for argument in call.arguments]
    if call.name.startswith(_METHOD) and call.arguments[:1] == ("{0}",):
        return f"{texts[0]}.{call.name.removeprefix(_METHOD)}({', '.join(texts[1:])})"
    return f"{call.name.replace(_FUNCTIONAL, 'F.')}({', '.join(texts)})"


def _needs_a_copy(call: RecordedCall) -> bool:
    """Changed again and again, its input would overflow, or sink to slow subnormal numbers."""
    if not (call.changes_its_input and call.tensors):
        return False
    has_a_graph = call.grad_enabled and any(tensor.requires_grad for tensor in call.all_tensors)
    return has_a_graph or not _LEAVES_THE_SAME.fullmatch(call.name.rpartition(".")[2])


def _differentiated(call: RecordedCall) -> list[str]:
    return [
        f"*(t for t in {name} if t.requires_grad)" if not isinstance(tensor, Tensor) else name
        for name, tensor in zip(_variable_names(call), call.tensors, strict=True)
        if any(t.requires_grad for t in (tensor if not isinstance(tensor, Tensor) else [tensor]))
    ]


def has_backward(call: RecordedCall) -> bool:
    return call.output is not None and bool(_differentiated(call))


def _definitions(call: RecordedCall) -> Iterator[str]:
    device = next((t.device for t in call.all_tensors if t.device != "cpu"), "cpu")
    if call.autocast:
        yield f'@torch.autocast("{device}", dtype={call.autocast})'
    text = call_text(call, _needs_a_copy(call))
    if not has_backward(call):
        yield f"def step():\n    {text}"
        return
    inputs = _differentiated(call)
    unused = ", allow_unused=True" if len(inputs) > 1 else ""
    yield f"def forward():\n    return {text}{call.output}\n"
    yield "gradient = torch.randn_like(forward())\n"
    yield "def step():"
    yield f"    torch.autograd.grad(forward(), [{', '.join(inputs)}], gradient{unused})"


def program_for(call: RecordedCall, settings: Mapping[str, str]) -> str:
    """It defines `step`, which makes the call once, and its backward pass if it had one."""
    named = zip(_variable_names(call), call.tensors, strict=True)
    lines = [
        "import torch",
        *(["import torch.nn.functional as F"] if call.name.startswith(_FUNCTIONAL) else []),
        "",
        *(setting_line(name, value) for name, value in settings.items()),
        _SEEDING,
        *(f"{name} = {expression(tensor, call.grad_enabled)}" for name, tensor in named),
        "",
        *_definitions(call),
    ]
    return "\n".join(lines) + "\n"


def on_new_shapes(calls: Sequence[RecordedCall], settings: Mapping[str, str]) -> str | None:
    """Each `step` makes that function's call with a size that it has not had before."""
    kinds = defaultdict(list)
    for call in calls:
        if all(isinstance(tensor, Tensor) for tensor in call.tensors):
            ranks = tuple(len(tensor.shape) for tensor in call.all_tensors)
            kinds[call.where, call.arguments, ranks].append(call)
    own = max(kinds.values(), key=len, default=[])
    sizes = [[size for tensor in call.all_tensors for size in tensor.shape] for call in own]
    varying = [column for column in zip(*sizes, strict=True) if len(set(column)) > 1]
    if len(set(varying)) != 1:  # with several, we can't know how they depend on each other
        return None
    columns, tensors = zip(*sizes, strict=True), []
    for tensor in own[0].all_tensors:
        shape = tuple(_SIZE if next(columns) == varying[0] else size for size in tensor.shape)
        strides = tuple(math.prod(shape[place + 1 :]) for place in range(len(shape)))
        tensors.append(tensor._replace(shape=shape, strides=strides))
    head, _, body = program_for(own[0]._replace(tensors=tuple(tensors)), settings).partition(
        _SEEDING
    )
    body = body.replace(str(_SIZE), "n").replace("def step():", "def call():")
    if has_backward(own[0]):  # whose forward pass would otherwise run twice
        body = body.replace("gradient = torch.randn_like(forward())", "output = forward()")
        body = body.replace("grad(forward(),", "grad(output,").replace(
            "], gradient", "], torch.ones_like(output)"
        )
    low = min(varying[0])
    span = max(max(varying[0]) - low, _FEWEST_SIZES)
    return (
        f"import itertools, random\n{head}"
        f"sizes = itertools.cycle(random.Random(0).sample(range({low}, {low + span}), {span}))\n\n"
        f"def step():\n    n = next(sizes)\n{textwrap.indent(body.strip(), '    ')}\n\n    call()\n"
    )


MINIMAL_METRIC = r": (\S+) us a call"
_SETTLING = "bytes(31 << 20)  # stops glibc from unmapping the tensors after each call\n"


def _with_a_timer(program: str, seconds: float, on_gpu: bool) -> str:
    """`seconds` is about how long a slow call takes."""
    calls = int(float(f"{max(1.0, 0.05 / seconds):.1g}"))
    wait = "    torch.cuda.synchronize()\n" if on_gpu else ""
    return (
        f"import time\n{program}\n"
        f"def seconds(calls={calls}):\n{wait}"
        "    start = time.perf_counter()\n"
        "    for _ in range(calls):\n"
        f"        step()\n{wait}"
        "    return (time.perf_counter() - start) / calls\n\n"
        f"{'' if on_gpu else _SETTLING}"
    )


def minimal_script(program: str, seconds: float, on_gpu: bool) -> str:
    return (
        f"{_with_a_timer(program, seconds, on_gpu)}"
        "median = sorted(seconds() for _ in range(9))[4]\n"
        'print(f"torch {torch.__version__}: {median * 1e6:.2f} us a call")\n'
    )


def with_its_time(program: str, seconds: float, on_gpu: bool) -> str:
    """For worker/inspecting/trials.py."""
    timed = _with_a_timer(program, seconds, on_gpu)
    return f"{timed}def symptom():\n    return min(seconds() for _ in range(5))\n"


_ON_THE_HOST = """
def resident(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))

with open("/proc/self/clear_refs", "w") as file:
    file.write("5")  # forget the peak so far
before, peak = resident("VmRSS"), lambda: resident("VmHWM")
"""
_ON_THE_GPU = """
torch.cuda.reset_peak_memory_stats()
before, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated
"""


def memory_script(program: str, on_gpu: bool) -> str:
    return (
        f"{program}{_ON_THE_GPU if on_gpu else _ON_THE_HOST}for _ in range(20):\n    step()\n"
        'print(f"In 20 calls, the peak rose by {(peak() - before) / 1e6:.1f} MB")\n'
    )

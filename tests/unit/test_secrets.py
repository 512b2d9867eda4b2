"""Which values are shown, and which words of a command or a log are secrets."""

import pytest

from orchestrator.model.secrets import scrubbed
from orchestrator.spec.secrets import masked_command
from orchestrator.worker.secrets import is_shown, shown

KEY = "Zx81Qw72Er63Ty54"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("OMP_PROC_BIND", "spread", True),
        ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True,max_split_size_mb:128", True),
        ("LD_LIBRARY_PATH", "/usr/local/cuda/lib64:/gone", True),
        ("WORKERS", "16", True),
        ("TOKENIZERS_PARALLELISM", "false", True),
        ("GH_PAT", "anything", False),
        ("UNHEARD_OF", "sunshine", False),
        ("UNHEARD_OF", f"/{KEY}", False),
        ("UNHEARD_OF", "123456789", False),
        ("DB_PASSWORD", "1234", False),
        ("TORCH_HUB_ID", KEY, False),
        ("TRITON_SERVER", "https://chat.example.com/services/abc", False),
    ],
)
def test_a_value_is_shown_only_where_that_is_known_to_be_safe(name, value, expected):
    assert is_shown(name, value) == expected


def test_a_mark_tells_hidden_values_apart():
    assert shown("A", "first") == shown("A", "first") != shown("A", "second")
    assert "first" not in shown("A", "first")


@pytest.mark.parametrize(
    "arguments",
    [
        "--wandb-key WANDBSECRET123456",
        "--openai_key=OPENAISECRET123",
        """--cfg '{"apiKey": "JSONSECRET"}'""",
        "--header 'X-API-Key: HEADERSECRET'",
        "--header 'Authorization: Bearer BEARERSECRET'",
        "--password 'DOTSECRET.abc'",
        "logger.token=HYDRASECRET",
        "-k SECRET0123456789abcdef",
        "--notify https://chat.example.com/services/HOOKSECRET1234567",
    ],
)
def test_a_secret_in_a_command_is_masked(arguments):
    assert "SECRET" not in masked_command(f"python train.py {arguments}", {}, ())


@pytest.mark.parametrize(
    "arguments",
    [
        "--model meta-llama/Llama-3.1-8B-Instruct --max-token 100000",
        "--label-key category --pad_token '<|pad|>' --token-file tokens.txt",
        "--resume runs/20260101120000abcdef/last.pt",
        "--name training training.py",
    ],
)
def test_an_ordinary_command_stays_as_it_is(arguments):
    command = f"python train.py {arguments}"
    assert masked_command(command, {}, ["training"]) == command


def test_a_log_loses_its_tokens_and_keeps_its_errors():
    error = "KeyError: 'attention.key.weight'; undefined symbol: _ZN3c104cuda9SetDeviceEi"
    tokens = ["ghp_" + "a1" * 18, "AKIA" + "B" * 16, "hf_" + "Ab" * 17]
    assert scrubbed(" ".join([error, *tokens])) == f"{error} *** *** ***"

"""Files of requests as people save them, and replies as servers send them."""

import json

import pytest

from orchestrator.runtimes.replies import Reply
from orchestrator.worker.protocol import Response, Sent
from orchestrator.worker.serving.figures import figures_of
from orchestrator.worker.serving.requests import in_pass, requests_in

LINE = '{"path": "/v1/chat/completions", "body": {"messages": [{"content": "Caf\u00e9\u2028"}]}}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    assert requests_in(f"{LINE}\r\n\r\n{LINE}".encode(encoding)) == [json.loads(LINE)] * 2


@pytest.mark.parametrize(
    ("contents", "said"),
    [
        (b"", "1: it holds no request"),
        (b'{"path": "/"}\n{"path": "/",}', "2: this is not JSON"),
        (b'{"prompt": "Hi"}', 'no "path"'),
        (b'{"path": "http://elsewhere/"}', "name no host"),
        (b'{"path": "/"}\n{"path": "/caf\xe9"}', "2: this is not UTF-8"),
    ],
)
def test_a_bad_line_is_named(contents, said):
    with pytest.raises(ValueError, match=said):
        requests_in(contents)


def test_only_the_first_pass_sends_a_prompt_as_it_is():
    request = json.loads(LINE)
    assert in_pass(request, 1) == request
    assert in_pass(request, 2)["body"]["messages"][0]["content"].startswith("2. Caf")


def streamed(*events):
    reply = Reply()
    for second, event in enumerate(events, 1):
        line = f"data: {json.dumps(event)}\n\n".encode()
        reply.add(line[:9], second - 0.5)  # an event may be split anywhere
        reply.add(line[9:], second)
    return reply.read(9, is_a_stream=True)


def chat(**delta):
    return {"choices": [{"delta": delta}]}


def test_a_stream_is_timed_from_its_first_text_and_counted_as_the_server_states():
    usage = {"choices": [], "usage": {"completion_tokens": 5}}
    found = streamed(chat(role="assistant"), chat(content="a b "), chat(content="c d e"), usage)
    assert found == Response(9, first_token=2, per_token=0.25, tokens=5, text="a b c d e")
    assert "out of memory" in streamed(chat(content="a"), {"error": "out of memory"}).error


def test_figures_are_of_whole_passes_and_doubted_where_the_client_was_the_limit():
    responses = [Response(seconds) for seconds in (1, 3, 1, 3, 1)]
    assert figures_of([Sent(responses, 9, busy=0.1)], 2, str)["mean"] == 2
    assert "our own client" in figures_of([Sent(responses, 9, busy=0.95)], 2, str)["doubt"]

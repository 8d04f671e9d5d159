import contextlib
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhpa_adapter.sources.response import ResponseError, ResponseReader

HEAD = b"HTTP/1.1 200 OK\r\nServer: x\r\ntransfer-encoding: Chunked\r\n\r\n"


@given(st.lists(st.binary(min_size=1, max_size=300), max_size=5), st.sets(st.integers(0, 1600)))
def test_the_body_is_the_same_however_the_response_is_cut(chunks, cuts):
    response = HEAD + b"".join(b"%x\r\n%b\r\n" % (len(each), each) for each in chunks)
    reader = ResponseReader()
    edges = itertools.pairwise([0, *sorted(cuts), None])
    assert b"".join(reader.feed(response[start:end]) for start, end in edges) == b"".join(chunks)
    assert not reader.finished
    assert reader.feed(b"0\r\n\r\n") == b""
    assert reader.finished


def test_a_body_that_is_not_chunked_runs_on():
    reader = ResponseReader()
    assert reader.feed(b"HTTP/1.0 200 OK\r\n\r\n0\r\n") + reader.feed(b"\r\n") == b"0\r\n\r\n"
    assert not reader.finished


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (b"HTTP/1.1 302 Found\r\n", "status 302"),
        (b"HTTP/1.1 200 OK\r\n" + b"x" * 9000, "line of over"),
        (HEAD + b"-5\r\n", "malformed chunk"),
        (HEAD + b"1\r\ntoo long\r\n", "malformed chunk"),
    ],
)
def test_what_is_not_a_stream_is_refused(response, words):
    with pytest.raises(ResponseError, match=words):
        ResponseReader().feed(response)


@given(st.sampled_from([b"", HEAD]), st.binary())
def test_no_bytes_raise_any_other_error(start, rest):
    with contextlib.suppress(ResponseError):
        assert len(ResponseReader().feed(start + rest)) <= len(rest)

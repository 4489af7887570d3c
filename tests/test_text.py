"""Masking the passwords and the queries in URLs."""

import pytest

from lsst.ctrl.bps.htcondor.text import mask_passwords

FORMS = [
    "postgresql://bob:{}@db.example.org:5432/main",
    "postgresql+psycopg2://bob.smith@server:{}@[::1]/main",
    "redis://:{}@cache",
    "OperationalError(\"no answer from 'postgresql://bob:{}@db/main'\") on slot1@node7",
    "['s3://key:{}@bucket/a','s3://key:{}@bucket/b']",
    "first ftp://bob:{}@one\n  and then ftp://bob:{}@two\n",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("password", ["secret", "p@ss@", "a/b", ":a:b", "%40%2F%", "12/x", "it's\"", "?#é$x"])
def test_a_password_is_masked_whatever_it_holds(form, password):
    assert mask_passwords(form.replace("{}", password)) == form.replace("{}", "***")


@pytest.mark.parametrize(
    "form",
    [
        "https://store.example.org:8443/a/graph.qg?{}",
        "'postgresql://db?{}' or ['s3://bucket/a?{}','osdf:///b?{}']",
        'Cannot fetch http://[::1]:80/a?{}: 403 (from "davs://store/b/?{}").',
        "Max retries exceeded with url: /graph.qg?{} (Caused by a timeout)",
        '<a href="https://store/a?{}">, (https://store/a?{}), {https://store/a?{}}.',
    ],
)
@pytest.mark.parametrize(
    "query",
    ["Expires=1&Signature=a/b+c%2F==", "password=s%40/t&user=bob", "to=davs://bob:x@store/a", "a=${A}&sig=x"],
)
def test_a_query_is_masked(form, query):
    masked = mask_passwords(form.replace("{}", query))
    assert masked == mask_passwords(masked) == form.replace("{}", "***")


def test_a_bare_token_and_a_quoted_password_are_masked():
    assert (
        mask_passwords("https://store/a?Zq and db?password='Zq'")
        == "https://store/a?*** and db?password=***'"
    )


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://bob@db:5432/main",
        "Is https://example.org/a? No file matches /data/raw?.fits, and Memory/2 =?= x",
        "from <127.0.0.1:9618?addrs=127.0.0.1-9618&alias=login1>",
        "s3://profile@tenant:bucket/raw.fits failed on slot1@node7",
        "docker://registry.example.org:5000/stack@sha256:01ab",
        "http://[::1]:80/a@b file:///data/a:b@c",
        '{"url":"http://localhost:80","mail":"bob@example.org"}',
        'postgresql://bob:"${PASSWORD}"@db?password="${OTHER}"',
        "'DB=postgresql://bob:<ENV:PASSWORD>@db?password=<ENV:OTHER>'",
    ],
)
def test_text_without_a_password_stays(text):
    assert mask_passwords(text) == text

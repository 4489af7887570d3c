"""Masking the passwords in URLs."""

import pytest

from lsst.ctrl.bps.htcondor.text import mask_passwords

FORMS = [
    "postgresql://bob:{}@db.example.org:5432/main",
    "postgresql+psycopg2://bob.smith@server:{}@[::1]/main",
    "redis://:{}@cache",
    "OperationalError(\"no answer from 'postgresql://bob:{}@db/main'\") on slot1@node7",
    "['s3://key:{}@bucket/a','s3://key:{}@bucket/b']",
    "https://proxy.example.org:8443/?target=davs://bob:{}@store/x",
    "first ftp://bob:{}@one\n  and then ftp://bob:{}@two\n",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("password", ["secret", "p@ss@", "a/b", ":a:b", "%40%2F%", "12/x", "it's\"", "?#é$x"])
def test_a_password_is_masked_whatever_it_holds(form, password):
    assert mask_passwords(form.replace("{}", password)) == form.replace("{}", "***")


def test_a_password_in_the_query_is_masked():
    text = "'postgresql://db/main?user=bob&password={}&sslmode=require' or 'postgresql://db?PASSWORD={}'"
    assert mask_passwords(text.replace("{}", "s%40/t")) == text.replace("{}", "***")


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://bob@db:5432/main",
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

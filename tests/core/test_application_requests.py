import json

import pytest

from fairshot_core.errors import ConfigError, InputError
from fairshot_core.records import Item
from fairshot_core.requests import build_request, load_template

AWKWARD = 'a "quote", {text}, {subject}, \\1 and\na line'
ITEM = Item(id="1", text=AWKWARD, fields={"subject": "Late {text}", "body": "Where is it?"})


@pytest.mark.parametrize(
    ("match", "content"),
    [
        (None, AWKWARD),
        ("Classify: {text}!", f"Classify: {AWKWARD}!"),
        ("Re {subject}: {body}", "Re Late {text}: Where is it?"),
    ],
)
def test_the_default_request_is_one_message_and_no_parameter(match, content):
    assert build_request("tickets", ITEM, template=None, match=match) == (
        "/chat/completions",
        {"model": "tickets", "messages": [{"role": "user", "content": content}]},
    )


def test_a_field_of_match_is_never_sent_unfilled():
    with pytest.raises(InputError, match="column 'sender'"):
        build_request("tickets", ITEM, template=None, match="From {sender}: {body}")


def test_a_template_is_filled_as_it_is_with_streaming_off():
    def request(content, **more):
        system = {"role": "system", "content": 'Answer {"label": ...} for {product}.'}
        user = {"role": "user", "content": [{"type": "text", "text": content}]}
        return {"model": "gpt", "temperature": 0, "messages": [system, user], **more}

    template = request("Classify: {text}", stream=True, stream_options={"include_usage": True})
    before = json.dumps(template)
    _, body = build_request("tickets", ITEM, template=template, match="Classify: {text}")
    assert body == request(f"Classify: {AWKWARD}")
    assert json.dumps(template) == before


@pytest.mark.parametrize(("key", "route"), [("input", "/responses"), ("prompt", "/completions")])
def test_the_body_decides_the_route(key, route):
    assert build_request("tickets", ITEM, template={key: "{body}"}, match=None) == (
        route,
        {"model": "tickets", key: "Where is it?"},
    )


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"input": "Classify {txt}", "user": "{text}"}, "every row would send the same"),
        ({"text": "{text}"}, "`messages`, `input` or `prompt`"),
    ],
)
def test_a_template_must_carry_the_text(template, message):
    with pytest.raises(ConfigError, match=message):
        build_request("tickets", ITEM, template=template, match=None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_is_read_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "r.json").write_text('{"input": "Größe: {text}"}', encoding=encoding)
    assert load_template(tmp_path / "r.json") == {"input": "Größe: {text}"}


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "Cannot read"), ('{"input": {text}}', "inside a string"), ("[]", "one JSON object")],
)
def test_a_bad_template_file_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "r.json").write_text(content, encoding="utf-8")
    with pytest.raises(ConfigError, match=message) as raised:
        load_template(tmp_path / "r.json")
    assert "r.json" in str(raised.value)

"""What the budget makes room for: shots in any script, and the labels' descriptions."""

import pytest
from support.proxy import LABEL_OF

from fairshot_core.errors import ConfigError

WORDS = {"English": "parcel ", "Hindi": "पार्सल ", "Thai": "พัสดุของ", "Chinese": "包裹"}
MEANINGS = 'descriptions = {Refund = "wants money back", billing = "asks about {a} charge"}\n'


def long_texts(word):
    return [(str(n), f"{n} {word * 130}", ("billing", "refund")[n % 2]) for n in range(12)]


@pytest.mark.parametrize("word", WORDS.values(), ids=WORDS)
def test_texts_of_one_length_get_all_their_shots_in_any_script(start, word):
    assert len(start("k = 10", pool=long_texts(word)).account()["shots"]) == 10


# A shot of 130 words. Older tokenizers take a token for a Hindi letter, and 2 to 3 for an Amharic.
@pytest.mark.parametrize(("word", "tokens"), [("पार्सल ", 130 * 6), ("ጥቅሌ ", 130 * 9)])
def test_a_real_limit_is_kept_in_any_script(start, word, tokens):
    proxy = start("k = 10\nmax_prompt_tokens = 3000", pool=long_texts(word))
    assert len(proxy.account()["shots"]) == 3000 // tokens


def test_descriptions_follow_the_instruction_in_the_models_words(start, upstream):
    start(MEANINGS + 'instruction = "Which team?"\nanswers = {refund = "returns"}').post()
    assert upstream.received[0].messages[0]["content"] == (
        "Which team?\nWhat the labels mean:\n"
        "- billing: asks about {a} charge\n- returns: wants money back"
    )


def test_descriptions_leave_room_for_shots_and_those_of_their_labels_stay(start, upstream):
    long = f'descriptions = {{billing = "{"b" * 300}", refund = "{"r" * 300}"}}\n'
    proxy = start(long + "k = 1\nmax_prompt_tokens = 400")
    for text in "abcd":
        [shot] = proxy.account(text)["shots"]
        _, _, kept = upstream.received[-1].messages[0]["content"].splitlines()
        assert kept.startswith(f"- {LABEL_OF[shot]}: ")


def test_a_yes_or_no_task_asks_about_what_its_yes_means(start, upstream):
    pool = [(str(n), f"text {n}", ("no", "yes")[n % 2]) for n in range(6)]
    start('descriptions = {yes = "it threatens someone."}', pool=pool).post()
    asked = upstream.received[0].messages[0]["content"]
    assert asked.startswith("Is this true of the text, yes or no: it threatens someone? Answer")


def test_descriptions_make_another_set_up(start):
    assert start().account()["setup"] != start(MEANINGS).account()["setup"]


def test_a_description_of_no_label_is_an_error(start):
    with pytest.raises(ConfigError, match=r"descriptions: .*'refnud'.*'refund'"):
        start('descriptions = {refnud = "wants money back"}')

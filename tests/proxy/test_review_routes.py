"""Reviewing over HTTP, as the dashboard's pages do."""

import pytest

STORED = "store_text = true"


def call(proxy, action, status=200, **body):
    reply = proxy.http.post(f"/tasks/tickets/review/{action}", json=body)
    assert reply.status_code == status, reply.text
    return reply.json()


def work_through(proxy, queue, gold, most=100):
    """Label the queue's items, and return their texts."""
    texts = []
    while len(texts) < most and (item := call(proxy, "next", queue=queue, reviewer="ann")["item"]):
        call(proxy, "label", queue=queue, id=item["id"], label=gold)
        texts.append(item["text"])
    return texts


@pytest.mark.parametrize("counting", ["all", "sampled", "representative"])
def test_a_taught_label_is_in_no_figure_until_its_text_is_drawn(start, upstream, counting):
    upstream.says = "billing"
    proxy = start(f'{STORED}\ncount_feedback = "{counting}"')
    texts = [f"Ticket {n}" for n in range(3)]
    for text in texts:
        proxy.post(text, fairshot={"group": "German"})
    assert sorted(work_through(proxy, "teach", "refund")) == texts
    assert proxy.metric("fairshot_group_feedback") == 0
    assert proxy.metric("fairshot_macro_f1") is None
    assert sorted(work_through(proxy, "measure", "billing")) == texts
    assert proxy.metric("fairshot_group_support", label="billing") == 3
    assert proxy.metric("fairshot_macro_f1") == 1

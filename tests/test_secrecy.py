"""Keys stay out of messages, in whatever form a server quotes them."""

import json
from urllib.parse import quote

from perdure.actors.secrecy import Secrets, scrubbed

KEY = 'ab+cd/ef=="gh'


def test_a_key_is_masked_when_it_is_escaped_too():
    assert scrubbed(f"{KEY} x{quote(KEY)} {json.dumps(KEY)}", [KEY]) == '*** x*** "***"'


def test_a_placeholder_leaves_other_words_whole():
    assert scrubbed("The latest key is test.", ["test", ""]) == "The latest key is ***."


def test_a_servers_short_setting_is_masked_inside_a_word():
    assert Secrets([("token", "abc123")]).hide("token%3Dabc123") == "token%3D***"

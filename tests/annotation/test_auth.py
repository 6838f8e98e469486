"""Access tokens."""

from fewparts.annotation.auth import TokenStore


def test_one_time_token_is_consumed_once(tmp_path):
    tokens = TokenStore(tmp_path / "labels.json")
    token = tokens.one_time_token
    assert not tokens.verify_token(token)
    assert tokens.consume_one_time_token(token)
    assert not tokens.consume_one_time_token(token)


def test_session_token_survives_restart_for_same_file_only(tmp_path):
    token = TokenStore(tmp_path / "labels.json").session_token
    assert TokenStore(tmp_path / "labels.json").verify_token(token)
    assert not TokenStore(tmp_path / "other.json").verify_token(token)

VOTES = {"augment": {"quantile": 0.2, "votes": 3, "history": 4, "candidates": 4}}


def served(server):
    """Settings that ask the given server, whatever its answers are worth."""
    return VOTES | {"llm": {"engine": "server", "url": server.url, "retries": 2, "audition": False, "verdict_seeds": 1}}

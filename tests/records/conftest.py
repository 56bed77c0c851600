from tests.databases import server, store  # noqa: F401

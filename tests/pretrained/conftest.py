import logging

import pytest

from mocamp.pretrained.importing import import_model


@pytest.fixture(scope="session")
def tiny_model(built, tiny_source):
    """Give the imported folder of a tiny model, by its name."""
    from tests.pretrained.tiny import TINY

    def imported(name):
        source = str(tiny_source(name))
        return built(f"tiny-{name}", lambda path: import_model(source, path, TINY[name].choices))

    return imported


@pytest.fixture
def warnings_logged(caplog, monkeypatch):
    """Give the text of mocamp's warnings so far."""
    monkeypatch.setattr(logging.getLogger("mocamp"), "propagate", True)
    return lambda: "\n".join(record.message for record in caplog.records if record.levelno == logging.WARNING)

from tests.cli.conftest import qanom

__all__ = ["qanom"]

"""The checks that every store must pass, for pytest with pytest-asyncio."""

import pytest

# By itself, pytest explains a failed assertion only in a test file.
_MODULES = ("logs", "writing", "reading", "keeping", "owning", "odd_text", "external", "locking")
pytest.register_assert_rewrite(*(f"{__name__}.{module}" for module in _MODULES))

from perdure.testing.contract.suite import StoreContract  # noqa: E402

__all__ = ["StoreContract"]

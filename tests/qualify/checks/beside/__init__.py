"""Other libraries on the same GPU. Each module adapts one to the scenarios of `edges`."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.edges")

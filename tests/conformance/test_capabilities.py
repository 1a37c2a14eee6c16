"""A back end is spared only the tests of what it says that it lacks."""

import pytest

from tests.rig import lacks

pytestmark = [pytest.mark.anyio, pytest.mark.one_loop]


@pytest.mark.not_on("sim")  # Its streams are independent, though a gate holds them all.
async def test_the_rigs_table_is_what_the_back_end_declares(rig, sched):
    backend = sched._runtime.backend
    declared = {
        "independent_streams": sched.current_device.limits.independent_streams,
        "dlpack": backend.dlpack_type is not None,
        "lends_streams": backend.lends_streams,
    }
    assert {name for name, has in declared.items() if not has} == lacks(rig.name) & set(declared)

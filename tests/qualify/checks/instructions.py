"""The CPU device against the card: each instruction on edge values, and tensor cores' layouts."""

import pytest

import streamsched as ss
from tests import instructions, standin
from tests.backends import test_cpu_matrices as matrices

pytestmark = pytest.mark.on("gpu")


@pytest.fixture
def card(rig):
    if control := standin.rehearsed():
        control.set(arch=90 if control.vendor == "cuda" else control.get("arch"))
    with ss.Scheduler(rig.devices[0]) as sched:
        device = sched.current_device
        if device.backend != "cuda":
            pytest.skip("PTX is for CUDA")
        if int(device.arch[3:]) < 89:
            pytest.skip("some of the instructions need sm_89")
        yield sched


def test_each_instruction_gives_the_cards_result(card):
    differences = {}
    with ss.Scheduler("cpu") as cpu:
        both = zip(instructions.run(cpu, 4096), instructions.run(card, 4096), strict=True)
        for (one, rows, ours), (_, _, theirs) in both:
            for row, *results in zip(rows, ours, theirs, strict=True):
                if results[0] != results[1] and not instructions.agree(one, row, *results):
                    differences.setdefault(one, instructions.describe(one, row, *results))
    assert not differences, "\n".join(["The CPU device and the card give:", *differences.values()])


def test_the_card_passes_the_cpu_devices_tests_of_tensor_cores(card):
    matrices.test_whole_fragments_of_each_type_shape_and_order_multiply(card)
    matrices.test_copies_row_loads_and_products_put_each_element_where_the_manual_says(card)

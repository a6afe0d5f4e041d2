import random

import pytest

from studio.model.errors import InputError
from studio.model.units import BANDWIDTH, COMPUTE, SIZE, TIME


@pytest.mark.parametrize(
    ("measure", "text", "amount"),
    [
        (SIZE, "80 GiB", 80 * 2**30),
        (SIZE, "2MB", 2 * 10**6),
        (SIZE, "1,5 kb", 1500),
        (SIZE, "1,000,000", 10**6),
        (SIZE, 1e9, 10**9),
        (BANDWIDTH, "100 Gb/s", 12.5e9),
        (BANDWIDTH, "100 GB/s", 100e9),
        (BANDWIDTH, "8 Gbps", 1e9),
        (COMPUTE, "19.5 TFLOPS", 19.5e12),
        (TIME, "1.5 ms", 1500),
        (TIME, "500 ns", 0.5),
        (TIME, "3 μs", 3),
    ],
)
def test_parsing(measure, text, amount):
    assert measure.parse(text) == amount


@pytest.mark.parametrize("text", ["", "fast", "-1", "nan", "1e999", "1.2.3", "5 ms", "1 gb/s", "1,500", True])
def test_nonsense_and_ambiguity_are_refused(text):
    with pytest.raises(InputError, match="write"):
        BANDWIDTH.parse(text)


@pytest.mark.parametrize(
    ("measure", "amount", "text"),
    [
        (SIZE, 0, "0 B"),
        (SIZE, 1536, "1.5 KiB"),
        (SIZE, 1000, "1,000 B"),
        (TIME, 999.7, "1 ms"),
        (TIME, -2500, "-2.5 ms"),
    ],
)
def test_formatting(measure, amount, text):
    assert measure.format(amount) == text


@pytest.mark.parametrize("measure", [SIZE, BANDWIDTH, COMPUTE, TIME])
def test_exact_text_parses_back(measure):
    rng = random.Random(0)
    amounts = [0, 80 * 2**30, *(round(10 ** rng.uniform(-3, 16), rng.randint(-2, 9)) for _ in range(100))]
    assert [measure.parse(measure.exact(amount)) for amount in amounts] == amounts

import pytest

from hw.formal.proofs import PROOFS, holds


@pytest.mark.parametrize("name", PROOFS)
def test_it_is_proved_and_fails_with_a_planted_bug(name):
    assert holds(name)
    assert not holds(name, PROOFS[name])

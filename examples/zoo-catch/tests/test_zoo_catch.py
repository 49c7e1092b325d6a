import pytest

from zoo.testing import check


@pytest.mark.parametrize("name", ["catch", "q-learner", "recent"])
def test_it_does_all_that_zoo_expects(name):
    check(name)

import pytest

from zoo.testing import check


@pytest.mark.parametrize("name", ["catch", "q-learner", "recent"])
def test_each_plugin_passes_zoos_checks(name):
    check(name)

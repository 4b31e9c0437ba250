import unittest

from weather import coldest, swing, warmest


class WeatherTest(unittest.TestCase):
    def test_coldest(self):
        assert coldest([12, 7, 19]) == 7

    def test_warmest(self):
        assert warmest([12, 7, 19]) == 19

    def test_swing(self):
        assert swing([12, 7, 19]) == 12

    def test_swing_across_zero(self):
        assert swing([-4, 3]) == 7

    def test_swing_of_a_steady_day(self):
        assert swing([5, 5]) == 0

"""A shop that learns when to order, from whom and how much. Run it with `python inventory.py`."""

import math

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces
from torch import nn

import zoo

DAYS, PRICE, HOLDING = 56, 30.0, 0.8  # an episode's length, and euros for each unit
# For no order, freight and express: days until it arrives, euros an order and euros a unit.
SUPPLIERS = [(0, 0, 0), (3, 1500, 18), (1, 2500, 22)]


class Shop(gymnasium.Env):
    def __init__(self, sales):
        self.sales = sales
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 8}
        self.action_space = spaces.Dict(
            supplier=spaces.Discrete(3), units=spaces.Box(0, 2000, (1,))
        )
        self.observation_space = spaces.Dict(
            stock=spaces.Box(0, np.inf, (4,)),  # on the shelf, and due in 1, 2 and 3 days
            demand=spaces.Box(0, np.inf, (7,)),  # over the last week
            weekday=spaces.Discrete(7),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start = self.np_random.integers(len(self.sales) - DAYS - 7)
        days = self.sales.iloc[start : start + DAYS + 8]
        self.demand, self.weekdays = (
            days["units"].to_numpy(np.float32),
            days.index.day_of_week.to_numpy(),
        )
        self.stock, self.history = np.array([600, 0, 0, 0], np.float32), []
        return self.observe(), {}

    def observe(self):
        day = len(self.history)
        week = self.demand[day : day + 7]
        return {"stock": self.stock, "demand": week, "weekday": self.weekdays[day + 7]}

    def step(self, action):
        delay, fee, cost = SUPPLIERS[action["supplier"]]
        units = action["units"][0] if delay else 0
        self.stock[delay] += units
        demand = self.demand[len(self.history) + 7]
        sold = min(demand, self.stock[0])
        left = self.stock[0] - sold
        self.stock = np.array([left + self.stock[1], *self.stock[2:], 0], np.float32)
        self.history.append((left, demand - sold))
        profit = PRICE * sold - HOLDING * left - fee - cost * units
        return self.observe(), profit, False, len(self.history) == DAYS, {}

    def render(self):
        """Draw each day's closing stock upwards in blue, and its lost sales downwards in red."""
        image = np.full((360, 8 * DAYS, 3), 245, np.uint8)
        for day, (left, lost) in enumerate(self.history):
            image[max(300 - int(left / 8), 0) : 301, 8 * day : 8 * day + 7] = 50, 110, 200
            image[301 : 301 + int(lost / 8), 8 * day : 8 * day + 7] = 220, 60, 50
        return image


class Gated(nn.Module):
    def __init__(self, shape, hidden, activation):
        super().__init__()
        self.entry = nn.Sequential(nn.Linear(shape[0], hidden[0]), activation())
        self.gate = nn.Sequential(nn.Linear(hidden[0], 2 * hidden[0]), nn.GLU())

    def forward(self, rows):
        rows = self.entry(rows)
        return rows + self.gate(rows)


def two_cycles(progress):
    """A learning rate that falls along a cosine, restarts half way, and falls again."""
    return 1e-3 * (1 + math.cos(math.pi * (2 * progress % 1)))


def made_up_sales():
    """Three years with busy weekends and summers. Read your own with `pd.read_csv`."""
    days = pd.date_range("2023-01-01", "2025-12-31")
    usual = 200 * (1 + 0.6 * (days.day_of_week >= 5)) * (1 - 0.3 * np.cos(days.day_of_year / 58))
    return pd.DataFrame({"units": np.random.default_rng(0).gamma(16, usual / 16).round()}, days)


def main(steps="600k"):
    sales = made_up_sales()

    def training():
        return Shop(sales[:"2024"])

    def validation():
        return Shop(sales["2025":])

    settings = {
        "agent.network": Gated,
        "agent.learning_rate": two_cycles,
        "agent.ent_coef": "linear:0.02..0:until=80%",
        "run.video_every": "200k",
    }
    result = zoo.train("ppo", training, eval_env=validation, steps=steps, settings=settings)
    print(f"Profit in eight weeks of 2025: {result['best']['metrics']['return']:,.0f} euros")
    return zoo.export(result["run"], "shop.pt2", env=validation, imports=Gated)


if __name__ == "__main__":
    main()

from .a2c import A2C as A2C
from .policy import ActorCriticPolicy as ActorCriticPolicy
from .ppo import PPO as PPO
from .ppo import PPOSettings as PPOSettings
from .settings import A2CSettings as A2CSettings

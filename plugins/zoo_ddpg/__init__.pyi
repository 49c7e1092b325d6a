from .ddpg import DDPG as DDPG
from .ddpg import TD3 as TD3
from .policy import DDPGPolicy as DDPGPolicy
from .settings import DDPGSettings as DDPGSettings
from .settings import TD3Settings as TD3Settings

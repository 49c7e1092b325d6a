from .dqn import DQN as DQN
from .policy import DQNPolicy as DQNPolicy
from .settings import DQNSettings as DQNSettings

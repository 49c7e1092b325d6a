from .policy import SACPolicy as SACPolicy
from .policy import Temperature as Temperature
from .sac import SAC as SAC
from .settings import SACSettings as SACSettings

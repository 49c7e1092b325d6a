from .policy import SACPolicy as SACPolicy
from .sac import SAC as SAC
from .sac import Temperature as Temperature
from .settings import SACSettings as SACSettings

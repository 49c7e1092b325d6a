from .base_policy import as_base_policy as as_base_policy
from .vec_env import make_vec_env as make_vec_env

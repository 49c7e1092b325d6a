from .lider import LiDER as LiDER
from .sil import SIL as SIL

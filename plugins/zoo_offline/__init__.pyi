from .collecting import collect as collect
from .evaluation.ranking import ope as ope
from .grid import apply_heads as apply_heads
from .grid import candidates as candidates
from .grid import fit as fit

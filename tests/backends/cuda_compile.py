"""Compiles recorded launches to PTX for sm_90, with no card: python cuda_compile.py LAUNCHES FOLDER"""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

from numba import cuda
from numba.cuda import dispatcher
from numba.cuda.typing.typeof import typeof

from widemargin.backends.cuda import block, tiles

SM_90 = 9, 0

# Numba asks the card which target a device function is for, even when it has been told.
dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=SM_90)
launches = pickle.loads(Path(sys.argv[1]).read_bytes())
signatures = dict.fromkeys((name, tuple(map(typeof, arguments))) for name, arguments in launches)
for number, (name, signature) in enumerate(signatures):
    ptx, _ = cuda.compile_ptx((vars(block) | vars(tiles))[name].py_func, signature, cc=SM_90)
    Path(sys.argv[2], f"{name}-{number}.ptx").write_text(ptx)
